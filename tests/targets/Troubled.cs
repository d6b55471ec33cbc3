// A web service with incidents. Each order starts one, which goes on until the service ends.
// The order `served` answers with the number of requests so far.
using System;
using System.Collections.Generic;
using System.Diagnostics.Tracing;
using System.Linq;
using System.Net.Http;
using System.Threading;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Builder;
using Microsoft.Extensions.Logging;

namespace Troubled;

static class Incidents
{
    static readonly object ledger = new(), left = new(), right = new();
    static readonly Barrier bothHoldOne = new(2);
    static readonly List<byte[]> kept = new();
    static long sum;

    public static void HotLoop()
    {
        while (true) sum += sum >> 3 ^ 7;
    }

    public static string BlockOnTask() => FetchAsync().Result;

    static async Task<string> FetchAsync()
    {
        await Task.Delay(1000);
        return "fetched";
    }

    public static void Transfer(bool fromLeft)
    {
        lock (fromLeft ? left : right)
        {
            bothHoldOne.SignalAndWait();
            lock (fromLeft ? right : left) { }
        }
    }

    public static void WriteLedger()
    {
        lock (ledger) Thread.Sleep(5);
    }

    public static void ParseQuietly()
    {
        try { sum += int.Parse("twelve"); }
        catch (FormatException) { }
    }

    public static void Tidy()
    {
        GC.Collect();
        Thread.Sleep(100);
    }

    public static async Task<string> ReportAsync()
    {
        await Task.Delay(500);
        return "report";
    }

    public static int Hoard()
    {
        kept.Add(Enumerable.Repeat((byte)1, 400 << 20).ToArray());
        return kept.Count;
    }
}

// A monitor in the process, which wants the runtime's counters once a minute.
class SlowMonitor : EventListener
{
    public int Events;

    protected override void OnEventSourceCreated(EventSource source)
    {
        var arguments = new Dictionary<string, string> { ["EventCounterIntervalSec"] = "60" };
        if (source.Name == "System.Runtime") EnableEvents(source, EventLevel.Critical, EventKeywords.None, arguments);
    }

    protected override void OnEventWritten(EventWrittenEventArgs written) => Events += written.EventName == "EventCounters" ? 1 : 0;
}

// A monitor in the process, for whose sake the hosting layer times every request.
class RequestMonitor : EventListener
{
    protected override void OnEventSourceCreated(EventSource source)
    {
        if (source.Name == "Microsoft.AspNetCore.Hosting") EnableEvents(source, EventLevel.Critical);
    }
}

static class Program
{
    static readonly HttpClient Client = new(new SocketsHttpHandler { UseProxy = false });
    static SlowMonitor monitor;
    static RequestMonitor requestMonitor;
    static long served;

    static async Task Main()
    {
        WebApplicationBuilder builder = WebApplication.CreateSlimBuilder();
        builder.Logging.ClearProviders();
        WebApplication service = builder.Build();
        service.Urls.Add("http://127.0.0.1:0");
        service.MapGet("/items/{id}", (int id) => Enumerable.Range(id, 200).Select(n => $"item {n}").ToArray());
        service.MapGet("/blocking", Incidents.BlockOnTask);
        service.MapGet("/report", Incidents.ReportAsync);
        await service.StartAsync();
        (Client.BaseAddress, Client.Timeout) = (new Uri(service.Urls.First()), Timeout.InfiniteTimeSpan);
        await Request("/items/1", 200);
        new Thread(TakeOrders).Start();
    }

    static void TakeOrders()
    {
        Console.WriteLine("ready");
        for (string line; (line = Console.ReadLine()) != null;) Console.WriteLine(Obey(line));
        Environment.Exit(0);
    }

    static object Obey(string order) => order switch
    {
        "light" => Clients(2, "/items/7", pauseMs: 20),
        "busy" => Clients(16, "/items/7"),
        "crowd" => Clients(400, "/report", pauseMs: 100, staggerMs: 2),
        "hot" => Threads(1, _ => Incidents.HotLoop()),
        "starve" => Clients(200, "/blocking"),
        "deadlock" => Threads(2, number => Incidents.Transfer(number == 0)),
        "contend" => Threads(6, _ => Incidents.WriteLedger()),
        "throw" => Threads(1, _ => Incidents.ParseQuietly()),
        "collect" => Threads(1, _ => Incidents.Tidy()),
        "slow" => Clients(4, "/report"),
        "rare" => Clients(1, "/report", pauseMs: 700),
        "hoard" => Incidents.Hoard(),
        "monitor" => (monitor ??= new SlowMonitor()).Events,
        "listen" => requestMonitor ??= new RequestMonitor(),
        _ => Interlocked.Read(ref served),
    };

    static int Threads(int count, Action<int> work)
    {
        foreach (int number in Enumerable.Range(0, count)) new Thread(() => { while (true) work(number); }).Start();
        return count;
    }

    static int Clients(int count, string path, int pauseMs = 0, int staggerMs = 0)
    {
        for (int i = 0; i < count; i++, Thread.Sleep(staggerMs)) _ = Request(path, int.MaxValue, pauseMs);
        return count;
    }

    static async Task Request(string path, int times, int pauseMs = 0)
    {
        for (int i = 0; i < times; i++)
        {
            (await Client.GetAsync(path)).Dispose();
            Interlocked.Increment(ref served);
            await Task.Delay(pauseMs);
        }
    }
}
