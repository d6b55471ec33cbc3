// A web service on a loopback port. Each line on the standard input is a number of requests that it sends itself.
using System;
using System.Linq;
using System.Net.Http;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Builder;
using Microsoft.Extensions.Logging;

namespace Web;

static class Prices
{
    public static int WithTax(int cents) => cents * 119 / 100;
}

static class Orders
{
    public static async Task<int> PlaceAsync(string sku, int count)
    {
        await Task.Yield();
        int price = Prices.WithTax(sku.Length * count);
        await Task.Yield();
        return price;
    }
}

static class Program
{
    static async Task<string> Post(string sku, int count) => (await Orders.PlaceAsync(sku, count)).ToString();

    static async Task Main()
    {
        WebApplicationBuilder builder = WebApplication.CreateSlimBuilder();
        builder.Logging.ClearProviders();
        WebApplication service = builder.Build();
        service.Urls.Add("http://127.0.0.1:0");
        service.MapGet("/order", Post);
        await service.StartAsync();

        using var client = new HttpClient(new SocketsHttpHandler { UseProxy = false });
        Console.WriteLine("ready");
        for (string line; (line = Console.ReadLine()) != null;)
        {
            for (int i = int.Parse(line); i > 0; i--)
                await client.GetStringAsync($"{service.Urls.First()}/order?sku=A-17&count={i % 2}");
            Console.WriteLine("done");
        }
    }
}
