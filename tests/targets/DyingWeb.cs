// A service on a port of its own choice, whose requests end it. It prints "ready", and answers a line with its address.
using System;
using System.Collections.Generic;
using System.Linq;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Builder;
using Microsoft.AspNetCore.Hosting;
using Microsoft.Extensions.Logging;

class Category
{
    public List<Category> Children = new();

    [MethodImpl(MethodImplOptions.NoInlining)]
    public int CountProducts() => 1 + Children.Sum(child => child.CountProducts());
}

static class DyingWeb
{
    static async Task<int> ShowCatalog()
    {
        var root = new Category();
        root.Children.Add(root);
        await Task.Yield();
        return root.CountProducts();
    }

    static async void SendReceipt(string address)
    {
        await Task.Delay(10);
        _ = new Uri(address);
    }

    static void Main()
    {
        var builder = WebApplication.CreateBuilder();
        builder.Logging.ClearProviders();
        builder.WebHost.UseUrls("http://127.0.0.1:0");
        var app = builder.Build();
        app.MapGet("/catalog", ShowCatalog);
        app.MapGet("/receipt", () => SendReceipt("nowhere"));
        app.MapGet("/fail", int () => throw new InvalidOperationException("only this request fails"));
        app.MapGet("/panic", () => Environment.FailFast("the cache is torn"));
        app.Lifetime.ApplicationStarted.Register(() => new Thread(() =>
        {
            for (Console.WriteLine("ready"); Console.ReadLine() != null; )
                Console.WriteLine(app.Urls.First());
        }) { IsBackground = true }.Start());
        app.Run();
    }
}
