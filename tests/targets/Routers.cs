// Routes as people have them. The first port speaks HTTP/1.1, and the second HTTP/2.
using System;
using System.Linq;
using System.Net;
using System.Net.Http;
using System.Net.WebSockets;
using System.Threading;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Builder;
using Microsoft.AspNetCore.Hosting;
using Microsoft.AspNetCore.Http;
using Microsoft.AspNetCore.Mvc;
using Microsoft.AspNetCore.Server.Kestrel.Core;
using Microsoft.Extensions.DependencyInjection;
using Microsoft.Extensions.Logging;

namespace Routers;

public class HomeController : Controller
{
    public string Index() => "home";
}

public class OrdersController : Controller
{
    public async Task<string> ShowAsync(int id) => await Task.FromResult($"{id}");

    public string List() => "orders";
}

static class Program
{
    static readonly HttpClient Client = new(new SocketsHttpHandler { UseProxy = false });
    static string[] urls;

    static async Task Main()
    {
        var builder = WebApplication.CreateBuilder();
        builder.Logging.ClearProviders();
        builder.Services.AddControllers();
        builder.WebHost.ConfigureKestrel(kestrel =>
        {
            kestrel.Listen(IPAddress.Loopback, 0, port => port.Protocols = HttpProtocols.Http1);
            kestrel.Listen(IPAddress.Loopback, 0, port => port.Protocols = HttpProtocols.Http2);
        });
        var service = builder.Build();
        service.Use((context, next) => context.Request.Path.StartsWithSegments("/own") ? context.Response.WriteAsync("own") : next(context));
        service.UseStatusCodePagesWithReExecute("/status/{0}");
        service.UseWebSockets();
        service.UseRouting();
        service.MapControllerRoute("default", "mvc/{controller=Home}/{action=Index}/{id?}");
        service.Map("/status/{code}", (int code) => "sorry");
        service.MapGet("/order/{id}", () => Results.StatusCode(503));
        service.MapGet("/audit", (HttpContext context) =>
        {
            context.Response.OnCompleted(() => Task.Delay(300));
            return "ok";
        });
        service.MapGet("/early", async context =>
        {
            await context.Response.WriteAsync("ok");
            await context.Response.CompleteAsync();
            await Task.Delay(300);
        });
        service.MapGet("/pay", () => new SemaphoreSlim(0).WaitAsync());
        service.Map("/hub", async context =>
        {
            using var socket = await context.WebSockets.AcceptWebSocketAsync();
            await socket.ReceiveAsync(new byte[1], default);
            await socket.CloseAsync(WebSocketCloseStatus.NormalClosure, null, default);
        });
        service.MapGet("/events", async context =>
        {
            context.Response.ContentType = "text/event-stream";
            await context.Response.WriteAsync("data: 1\n\n");
            await Task.Delay(200);
        });
        service.MapPost("/shop.Stock/{call}", AnswerAsGrpcDoes);
        await service.StartAsync();
        urls = service.Urls.ToArray();
        Console.WriteLine("ready");
        while (Console.ReadLine()?.Split(' ') is { } order)
        {
            await Task.WhenAll(order[1..].Select(path => Obey(order[0], path)));
            await Task.Delay(30); // a request ends a little after its response
            Console.WriteLine("done");
        }
    }

    // A call that fails before its first message has its status among the headers.
    static async Task AnswerAsGrpcDoes(HttpContext context, string call)
    {
        context.Response.ContentType = "application/grpc";
        if (call == "Missing")
        {
            context.Response.Headers["grpc-status"] = "5";
            await context.Response.StartAsync();
            return;
        }
        await context.Response.Body.WriteAsync(new byte[5]);
        context.Response.AppendTrailer("grpc-status", call == "Broken" ? "13" : "0");
    }

    static async Task Obey(string verb, string path)
    {
        if (verb == "get") await Client.GetAsync(urls[0] + path);
        if (verb == "begin") _ = Client.GetAsync(urls[0] + path);
        if (verb == "grpc") await Client.SendAsync(new(HttpMethod.Post, urls[1] + path) { Version = new(2, 0), VersionPolicy = HttpVersionPolicy.RequestVersionExact });
        if (verb is not ("chat" or "connect")) return;
        var socket = new ClientWebSocket { Options = { Proxy = null } };
        await socket.ConnectAsync(new(urls[0].Replace("http", "ws") + path), default);
        await Task.Delay(200);
        if (verb == "chat") await socket.CloseAsync(WebSocketCloseStatus.NormalClosure, null, default);
    }
}
