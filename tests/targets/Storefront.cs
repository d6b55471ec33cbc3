// An MVC and minimal-API service on a loopback port, with a customer who never stops asking.
// An order is a number of requests, and is answered when that many have been served in all.
using System;
using System.Collections.Generic;
using System.Linq;
using System.Net.Http;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Builder;
using Microsoft.AspNetCore.Mvc;
using Microsoft.Extensions.DependencyInjection;
using Microsoft.Extensions.Logging;

namespace Storefront;

public record Item(int Id, string Name, decimal Price);

public static class Work
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static int ForAction(int n) => Hash(n);

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static int ForHandler(int n) => Hash(n);

    [MethodImpl(MethodImplOptions.AggressiveInlining)]
    public static int Hash(int n)
    {
        for (int i = 0; i < 20000; i++) n = n * 31 + i;
        return n;
    }
}

[ApiController]
public class ItemsController : ControllerBase
{
    [HttpGet("/price/{id}")]
    public int Price(int id) => Work.ForAction(id) + 1;

    [HttpGet("/tax/{id}")]
    public int Tax(int id) => Work.Hash(id);

    [HttpGet("/items/{count}")]
    public List<Item> Items(int count) => Enumerable.Range(0, count).Select(i => new Item(i, $"item-{i}", i)).ToList();
}

static class Program
{
    static int Stock(int id) => Work.ForHandler(id) + 1;

    static int Weight(int id) => Work.Hash(id);

    static void Nap() => Thread.Sleep(0);

    static async Task Main()
    {
        WebApplicationBuilder builder = WebApplication.CreateSlimBuilder();
        builder.Logging.ClearProviders();
        builder.Services.AddControllers().AddApplicationPart(typeof(Program).Assembly);
        WebApplication shop = builder.Build();
        shop.Urls.Add("http://127.0.0.1:0");
        shop.MapControllers();
        shop.MapGet("/stock/{id}", Stock);
        shop.MapGet("/weight/{id}", Weight);
        shop.MapGet("/nap", Nap);
        await shop.StartAsync();

        var direct = new SocketsHttpHandler { UseProxy = false };
        var customer = new HttpClient(direct) { BaseAddress = new Uri(shop.Urls.First()) };
        string[] paths = { "/price/7", "/items/10", "/stock/3", "/tax/1", "/weight/2", "/nap" };
        int served = 0;
        _ = Task.Run(async () =>
        {
            while (true) await customer.GetStringAsync(paths[served++ % paths.Length]);
        });
        while (served <= paths.Length) Thread.Sleep(10);
        Console.WriteLine("ready");
        while (Console.ReadLine() is string order)
        {
            while (served < int.Parse(order)) Thread.Sleep(10);
            Console.WriteLine("served");
        }
    }
}
