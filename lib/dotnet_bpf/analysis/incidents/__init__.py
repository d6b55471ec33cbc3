"""From the recorder's moments to incidents: what is found, what is news, and what was different."""
