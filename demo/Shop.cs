// A small web shop on a loopback port, with one customer who never stops ordering.
// With the argument `tour`, a customer looks at a basket until a line comes in. Then the first orders, and another pays.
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

    // A flaw: a scan, where a dictionary belongs. Compiled once and never inlined, so a probe sees every call.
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

static class Bank
{
    static int charges;

    public static Task Reserve() => Task.Delay(2);

    // A flaw: one charge in ten takes 400 ms, during which no thread works or waits for it.
    public static Task Charge() => Task.Delay(++charges % 10 == 0 ? 400 : 2);

    public static Task Confirm() => Task.Delay(2);
}

static class Till
{
    public static async Task Pay()
    {
        await Bank.Reserve();
        await Bank.Charge();
        await Bank.Confirm();
    }
}

static class Basket
{
    // A flaw: one call to the warehouse for each item, where one call for all of them belongs.
    public static async Task<int> InStock(HttpClient warehouse)
    {
        int count = 0;
        for (int item = 0; item < 40; item++)
            count += int.Parse(await warehouse.GetStringAsync($"/stock/{item}"));
        return count;
    }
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

    static async Task KeepPaying(HttpClient customer)
    {
        while (true) await customer.GetStringAsync("/pay");
    }

    static async Task Browse(HttpClient customer)
    {
        for (Task line = Task.Run(Console.ReadLine); !line.IsCompleted; await Task.Delay(300))
            await customer.GetStringAsync("/basket");
    }

    static async Task Main(string[] arguments)
    {
        WebApplicationBuilder builder = WebApplication.CreateSlimBuilder();
        builder.Logging.ClearProviders();
        WebApplication shop = builder.Build();
        shop.Urls.Add("http://127.0.0.1:0");
        shop.MapGet("/checkout", Checkout);
        shop.MapGet("/pay", Till.Pay);
        HttpClient warehouse = null;
        shop.MapGet("/basket", () => Basket.InStock(warehouse));
        shop.MapGet("/stock/{item}", (int item) => item % 2);
        await shop.StartAsync();

        var direct = new SocketsHttpHandler { UseProxy = false };
        using var customer = new HttpClient(direct) { BaseAddress = new Uri(shop.Urls.First()) };
        await Order(customer);
        Console.WriteLine("ready");
        if (arguments.Contains("tour"))
        {
            warehouse = new HttpClient(direct) { BaseAddress = customer.BaseAddress };
            await Browse(customer);
            _ = KeepPaying(customer);
        }
        Task closing = Task.Run(Console.In.ReadToEnd);
        while (!closing.IsCompleted) await Order(customer);
    }
}
