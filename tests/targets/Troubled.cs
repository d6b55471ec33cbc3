// A web service with incidents. Each order starts one, which goes on until the service ends.
// The order `time COUNT` answers with the microseconds that so many requests took.
using System;
using System.Collections.Generic;
using System.Diagnostics;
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

static class Program
{
    static readonly HttpClient Client = new(new SocketsHttpHandler { UseProxy = false });
    static SlowMonitor monitor;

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
        for (string line; (line = Console.ReadLine()) != null;) Console.WriteLine(Obey(line.Split(' ')));
        Environment.Exit(0);
    }

    static object Obey(string[] order) => order[0] switch
    {
        "light" => Clients(2, "/items/7", pauseMs: 20),
        "hot" => Threads(1, _ => Incidents.HotLoop()),
        "starve" => Clients(200, "/blocking"),
        "deadlock" => Threads(2, number => Incidents.Transfer(number == 0)),
        "contend" => Threads(6, _ => Incidents.WriteLedger()),
        "throw" => Threads(1, _ => Incidents.ParseQuietly()),
        "collect" => Threads(1, _ => Incidents.Tidy()),
        "slow" => Clients(4, "/report"),
        "hoard" => Incidents.Hoard(),
        "monitor" => (monitor ??= new SlowMonitor()).Events,
        _ => Time(int.Parse(order[1])),
    };

    static int Threads(int count, Action<int> work)
    {
        foreach (int number in Enumerable.Range(0, count)) new Thread(() => { while (true) work(number); }).Start();
        return count;
    }

    static int Clients(int count, string path, int pauseMs = 0)
    {
        for (int i = 0; i < count; i++) _ = Request(path, int.MaxValue, pauseMs);
        return count;
    }

    static long Time(int count)
    {
        var clock = Stopwatch.StartNew();
        Task.WaitAll(Enumerable.Range(0, 16).Select(_ => Request("/items/7", count / 16)).ToArray());
        return (long)clock.Elapsed.TotalMicroseconds;
    }

    static async Task Request(string path, int times, int pauseMs = 0)
    {
        for (int i = 0; i < times; i++)
        {
            (await Client.GetAsync(path)).Dispose();
            await Task.Delay(pauseMs);
        }
    }
}
