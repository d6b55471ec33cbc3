// A small web shop on a loopback port, with one customer who never stops ordering.
// It ends when its standard input closes.
using System;
using System.Collections.Generic;
using System.Linq;
using System.Net.Http;
using System.Runtime.CompilerServices;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Builder;
using Microsoft.Extensions.Logging;

namespace Shop;

record Product(string Name, decimal Price);

static class Catalog
{
    static readonly Product[] Products =
        Enumerable.Range(0, 5000).Select(i => new Product($"product-{i}", 1 + i % 90)).ToArray();

    // The shop's flaw: a scan, where a dictionary belongs. Compiled once and never inlined, so a probe sees every call.
    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization)]
    public static Product Find(string name)
    {
        foreach (Product product in Products)
            if (string.Equals(product.Name, name, StringComparison.OrdinalIgnoreCase))
                return product;
        throw new KeyNotFoundException(name);
    }
}

static class Cart
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static decimal Total(string[] names)
    {
        decimal total = 0;
        foreach (string name in names) total += Catalog.Find(name).Price;
        return total;
    }
}

static class Offers
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static decimal Discount(string[] names) => Catalog.Find(names[0]).Price / 10;
}

static class Program
{
    static decimal Checkout(string items)
    {
        string[] names = items.Split(',');
        return Cart.Total(names) - Offers.Discount(names);
    }

    static async Task Order(HttpClient customer)
    {
        IEnumerable<string> items = Enumerable.Range(0, 9).Select(_ => $"product-{Random.Shared.Next(5000)}");
        await customer.GetStringAsync($"/checkout?items={string.Join(',', items)}");
    }

    static async Task Main()
    {
        WebApplicationBuilder builder = WebApplication.CreateSlimBuilder();
        builder.Logging.ClearProviders();
        WebApplication shop = builder.Build();
        shop.Urls.Add("http://127.0.0.1:0");
        shop.MapGet("/checkout", Checkout);
        await shop.StartAsync();

        var direct = new SocketsHttpHandler { UseProxy = false };
        using var customer = new HttpClient(direct) { BaseAddress = new Uri(shop.Urls.First()) };
        await Order(customer);
        Console.WriteLine("ready");
        Task closing = Task.Run(Console.In.ReadToEnd);
        while (!closing.IsCompleted) await Order(customer);
    }
}
