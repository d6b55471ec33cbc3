"""The requests that an ASP.NET Core service answers, and the HTTP calls that it makes."""
