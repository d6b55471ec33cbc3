// A web service that sends itself requests, and keeps its own account of them.
//
//   mix COUNT VERSION   requests to every route, over HTTP/1 or HTTP/2; it answers with its account as JSON
//   burn MILLISECONDS   requests to the routes that burn CPU, each in a method of its own
//   plain COUNT         trivial requests; it answers with the bytes and the microseconds of CPU for each
//   get PATH            one request; it answers with its trace id
//   block               a request that blocks until the next order
using System;
using System.Collections.Concurrent;
using System.Collections.Generic;
using System.Diagnostics;
using System.Linq;
using System.Net.Http;
using System.Runtime.CompilerServices;
using System.Text.Json;
using System.Threading;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Builder;
using Microsoft.AspNetCore.Hosting;
using Microsoft.AspNetCore.Http;
using Microsoft.AspNetCore.Mvc;
using Microsoft.AspNetCore.Server.Kestrel.Core;
using Microsoft.Extensions.DependencyInjection;
using Microsoft.Extensions.Logging;

namespace Routes;

static class Burn
{
    const MethodImplOptions Own = MethodImplOptions.NoInlining | MethodImplOptions.NoOptimization;

    [MethodImpl(Own)] public static void AtOnce() => Spin();
    [MethodImpl(Own)] public static void AfterAwaits() => Spin();
    [MethodImpl(Own)] public static void InTaskRun() => Spin();
    [MethodImpl(Own)] public static void InWhenAll() => Spin();
    [MethodImpl(Own)] public static void Pooled() => Spin();
    [MethodImpl(Own)] public static void InController() => Spin();
    [MethodImpl(Own)] public static void InBackground() => Spin();

    static void Spin()
    {
        for (long until = Stopwatch.GetTimestamp() + 2_000_000; Stopwatch.GetTimestamp() < until;) { }
    }
}

static class Shop
{
    public static async Task<string> Checkout() => await Pay(1m) + await Task.FromResult("");

    static async Task<string> Pay<T>(T amount) => $"{await Charge()} {amount}";

    static async ValueTask<decimal> Charge()
    {
        await Task.Delay(1);
        await Task.Yield();
        Burn.AfterAwaits();
        return 1;
    }

    public static async Task Offload() => await Task.Run(Burn.InTaskRun);

    public static async Task Gather() => await Task.WhenAll(Part(), Part());

    static async Task Part()
    {
        await Task.Delay(1);
        Burn.InWhenAll();
    }

    public static async Task Reuse() => await Outer();

    [AsyncMethodBuilder(typeof(PoolingAsyncValueTaskMethodBuilder<>))]
    static async ValueTask<string> Outer() => $"{await Inner()}";

    [AsyncMethodBuilder(typeof(PoolingAsyncValueTaskMethodBuilder<>))]
    static async ValueTask<int> Inner()
    {
        await Task.Delay(1);
        Burn.Pooled();
        return 1;
    }

    // Its own loop is hot, so the runtime moves it to an OSR version.
    public static async Task<long> Loop()
    {
        await Task.Delay(1);
        long sum = 0;
        for (int i = 0; i < 3_000_000; i++) sum += i ^ sum >> 3;
        return sum;
    }

    // The request wakes a job, which then runs on the request's own stack.
    public static void Wake() => Interlocked.Exchange(ref signal, new()).SetResult();

    static TaskCompletionSource signal = new();

    public static async Task Job()
    {
        while (true)
        {
            await signal.Task;
            Burn.InBackground();
        }
    }
}

[ApiController, Route("api/[controller]")]
public class OrdersController : ControllerBase
{
    [HttpGet("{id:int}")]
    public IActionResult Get(int id) => id % 4 == 0 ? NotFound() : Ok(id);

    [HttpPost]
    public async Task<IActionResult> Place()
    {
        await Task.Yield();
        return StatusCode(201);
    }

    [HttpGet("burn")]
    public async Task Work()
    {
        await Task.Delay(1);
        Burn.InController();
    }
}

record Account(Dictionary<int, int> Statuses, double MeanNs);

static class Program
{
    static readonly ConcurrentQueue<(string Route, int Status, long Ns)> Served = new();
    static readonly HttpClient Client = new(new SocketsHttpHandler { UseProxy = false });
    static readonly SemaphoreSlim Blocked = new(0), Released = new(0);
    static string[] urls;
    static string traceId;

    static readonly (string Method, string Path, string Route)[] Mix =
    {
        ("GET", "/cart/#", "/cart/{id}"), ("DELETE", "/cart/#", "/cart/{id}"), ("GET", "/fail", "/fail"),
        ("GET", "/api/orders/#", "/api/Orders/{id:int}"), ("POST", "/api/orders", "/api/Orders"),
        ("GET", "/nowhere/#", "[no route]"), ("GET", "/handled/fail", "/handled/fail"), ("GET", "/", "/"),
    };
    static readonly string[] Burning =
        { "/sync", "/checkout", "/offload", "/gather", "/pooled", "/loop", "/wake", "/api/orders/burn" };

    static async Task Main()
    {
        WebApplicationBuilder builder = WebApplication.CreateBuilder();
        builder.Logging.ClearProviders().AddConsole().SetMinimumLevel(LogLevel.Critical); // with any logger, a request has a trace id
        builder.Services.AddControllers();
        builder.WebHost.ConfigureKestrel(kestrel =>
        {
            kestrel.Listen(System.Net.IPAddress.Loopback, 0, port => port.Protocols = HttpProtocols.Http1);
            kestrel.Listen(System.Net.IPAddress.Loopback, 0, port => port.Protocols = HttpProtocols.Http2);
        });
        WebApplication service = builder.Build();
        service.Use(KeepAccount);
        service.UseWhen(it => it.Request.Path.StartsWithSegments("/handled"), it => it.UseExceptionHandler("/error"));
        service.UseRouting();
        service.MapControllers();
        service.MapGet("/", () => "home");
        service.MapGet("/cart/{id}", async (string id) => await Task.Delay(id == "slow" ? 120 : 1));
        service.MapDelete("/cart/{id}", (int id) => Results.NoContent());
        service.MapGet("/fail", () => { throw new InvalidOperationException(); });
        service.MapGet("/handled/fail", () => { throw new InvalidOperationException(); });
        service.MapGet("/error", () => "sorry");
        service.MapGet("/sync", Burn.AtOnce);
        service.MapGet("/checkout", Shop.Checkout);
        service.MapGet("/offload", Shop.Offload);
        service.MapGet("/gather", Shop.Gather);
        service.MapGet("/pooled", Shop.Reuse);
        service.MapGet("/loop", Shop.Loop);
        service.MapGet("/wake", Shop.Wake);
        service.MapGet("/block", Block);
        await service.StartAsync();
        urls = service.Urls.ToArray();
        _ = Shop.Job();

        Console.WriteLine("ready");
        for (string line; (line = Console.ReadLine()) != null;) Console.WriteLine(Obey(line.Split(' ')).Result);
    }

    static async Task KeepAccount(HttpContext context, RequestDelegate next)
    {
        long start = Stopwatch.GetTimestamp();
        string route = context.Request.Headers["route"];
        traceId = context.Request.Path.StartsWithSegments("/cart") ? Activity.Current?.TraceId.ToString() : traceId;
        try { await next(context); }
        catch (InvalidOperationException) { context.Response.StatusCode = 500; }
        if (route != null) Served.Enqueue((route, context.Response.StatusCode, Stopwatch.GetTimestamp() - start));
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static async Task Block()
    {
        await Task.Delay(1);
        Blocked.Release();
        Released.Wait();
    }

    static async Task<string> Obey(string[] order)
    {
        if (order[0] == "release") return $"{Released.Release()}";
        if (order[0] == "block") return $"{await Task.WhenAny(Send("GET", "/block"), Blocked.WaitAsync()) != null}";
        if (order[0] == "get")
        {
            await Send("GET", order[1]);
            await Task.Delay(20); // a request ends a little after its response
            return traceId ?? "none";
        }
        int count = int.Parse(order[1]), version = order.Length > 2 ? int.Parse(order[2]) : 1;
        if (order[0] == "plain") return await Plain(count);
        using var collecting = new Timer(_ => GC.Collect(2, GCCollectionMode.Forced, true, true), null, 0, 100);
        long until = Environment.TickCount64 + count;
        Served.Clear();
        await Task.WhenAll(Enumerable.Range(0, 4).Select(async client =>
        {
            for (int i = client; order[0] == "burn" && Environment.TickCount64 < until; i++)
                await Send("GET", Burning[i % Burning.Length], version);
            for (int i = client * count / 4; order[0] == "mix" && i < (client + 1) * count / 4; i++)
            {
                var (method, path, route) = Mix[i % Mix.Length];
                await Send(method, path.Replace("#", $"{i / Mix.Length}"), version, $"{method} {route}");
            }
        }));
        await Task.Delay(50);
        return JsonSerializer.Serialize(Served.GroupBy(it => it.Route).ToDictionary(route => route.Key, route =>
            new Account(route.GroupBy(it => it.Status).ToDictionary(it => it.Key, it => it.Count()), route.Average(it => it.Ns))));
    }

    static async Task<string> Plain(int count)
    {
        (long bytes, TimeSpan cpu) = (GC.GetTotalAllocatedBytes(true), Process.GetCurrentProcess().TotalProcessorTime);
        await Task.WhenAll(Enumerable.Range(0, 8).Select(async _ =>
        {
            for (int i = 0; i < count / 8; i++) await Send("GET", "/");
        }));
        cpu = Process.GetCurrentProcess().TotalProcessorTime - cpu;
        return $"{(GC.GetTotalAllocatedBytes(true) - bytes) / count} {cpu.TotalMicroseconds / count:F2}";
    }

    static async Task Send(string method, string path, int version = 1, string route = null)
    {
        using var request = new HttpRequestMessage(new HttpMethod(method), urls[version - 1] + path);
        (request.Version, request.VersionPolicy) = (new Version(version, 2 - version), HttpVersionPolicy.RequestVersionExact);
        if (route != null) request.Headers.Add("route", route);
        (await Client.SendAsync(request)).Dispose();
    }
}
