// A web service that calls itself, and is healthy between the spikes that its orders set off.
// Each of those orders answers when its spike is over, with the time of its start in milliseconds since the epoch.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Linq;
using System.Net.Http;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Builder;
using Microsoft.AspNetCore.Http;
using Microsoft.Extensions.Logging;

namespace Spiking;

static class Prices
{
    static readonly object table = new();

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static int Look(int id)
    {
        lock (table) return id * 3;
    }

    public static void Refresh(int milliseconds)
    {
        lock (table) Thread.Sleep(milliseconds);
    }

    public static void Recompute(int milliseconds)
    {
        lock (table)
            for (var watch = Stopwatch.StartNew(); watch.ElapsedMilliseconds < milliseconds;) { }
    }
}

class Node
{
    public Node Next;
}

static class Archive
{
    static Node first;

    // A list in a random order, which the GC cannot mark quickly or in parallel.
    public static void Fill(int count)
    {
        Node[] nodes = Enumerable.Range(0, count).Select(_ => new Node()).ToArray();
        new Random(1).Shuffle(nodes);
        for (int at = 1; at < count; at++) nodes[at - 1].Next = nodes[at];
        first = nodes[0];
        Array.Clear(nodes);
        GC.Collect();
    }

    public static void Leak()
    {
        for (var kept = new List<Node[]>(); ; Thread.Sleep(2))
        {
            kept.Add(new Node[12_000]);
            Array.Fill(kept[^1], first = new Node());
        }
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static int Compact()
    {
        GC.Collect(2, GCCollectionMode.Forced, blocking: true, compacting: true);
        return GC.CollectionCount(2);
    }
}

static class Orders
{
    public static volatile bool IsBroken;

    public static string Place(int id)
    {
        if (IsBroken) throw new InvalidOperationException("the stock is gone");
        return $"order {id} costs {Prices.Look(id)}";
    }

    public static async Task<string> ExportAsync(int milliseconds)
    {
        await Task.Delay(milliseconds);
        return "exported";
    }

    public static void Ship(object first, object second, Barrier both)
    {
        lock (first)
        {
            both.SignalAndWait();
            lock (second) { }
        }
    }
}

static class Program
{
    static readonly HttpClient Client = new(new SocketsHttpHandler { UseProxy = false });
    static long served;

    static async Task Main(string[] arguments)
    {
        WebApplicationBuilder builder = WebApplication.CreateSlimBuilder();
        builder.Logging.ClearProviders();
        WebApplication service = builder.Build();
        service.Urls.Add("http://127.0.0.1:0");
        service.MapGet("/orders/{id}", Orders.Place);
        service.MapGet("/export/{milliseconds}", Orders.ExportAsync);
        await service.StartAsync();
        Client.BaseAddress = new Uri(service.Urls.First());
        await Task.WhenAll(Get("/orders/1"), Get("/export/1"));
        new Thread(() =>
        {
            Console.WriteLine("ready");
            for (string line; (line = Console.ReadLine()) != null;) Console.WriteLine(Obey(line.Split()));
            Environment.Exit(0);
        }).Start();
    }

    static long Obey(string[] words)
    {
        long began = DateTimeOffset.UtcNow.ToUnixTimeMilliseconds();
        int number = words.Length > 1 ? int.Parse(words[1]) : 0;
        switch (words[0])
        {
            case "light": Load(clients: 2, pauseMs: 20); break;
            case "busy": Load(clients: 16, pauseMs: 0); break;
            case "served": return Interlocked.Read(ref served);
            case "refresh": OnTimer(() => Prices.Refresh(number)); break;
            case "recompute": OnTimer(() => Prices.Recompute(number)); break;
            case "fill": Archive.Fill(number); break;
            case "compact": Archive.Compact(); break;
            case "export": Get($"/export/{number}").Wait(); break;
            case "break":
                Orders.IsBroken = true;
                Thread.Sleep(number);
                Orders.IsBroken = false;
                break;
            case "deadlock":
                var (left, right, both) = (new object(), new object(), new Barrier(2));
                new Thread(() => Orders.Ship(left, right, both)) { IsBackground = true }.Start();
                new Thread(() => Orders.Ship(right, left, both)) { IsBackground = true }.Start();
                break;
            case "leak": new Thread(Archive.Leak).Start(); break;
            case "crash": new Thread(Crash).Start(); break;
        }
        return began;
    }

    static void Crash() => throw new InvalidOperationException("the ledger is corrupt");

    static void OnTimer(Action work)
    {
        using var done = new SemaphoreSlim(0);
        using var timer = new Timer(_ => { work(); done.Release(); }, null, 0, Timeout.Infinite);
        done.Wait();
    }

    static void Load(int clients, int pauseMs)
    {
        for (int client = 0; client < clients; client++)
            Task.Run(async () =>
            {
                while (true)
                {
                    await Get("/orders/7");
                    if (pauseMs > 0) await Task.Delay(pauseMs);
                }
            });
    }

    static async Task Get(string path)
    {
        (await Client.GetAsync(path)).Dispose();
        Interlocked.Increment(ref served);
    }
}
