// Async methods that are timed by their own clock. An order is `NAME COUNT`, and its answer the times in nanoseconds.
using System;
using System.Diagnostics;
using System.Linq;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;

namespace Demo;

static class Bank
{
    public static Task Reserve() => Task.Delay(2);
    public static Task Charge(int n) => Task.Delay(n % 25 == 0 ? 400 : 1);
    public static async ValueTask Confirm() => await Task.Yield();
}

static class Payments
{
    static long[] times;

    readonly struct Clock(int n) : IDisposable
    {
        readonly long start = Stopwatch.GetTimestamp();
        public void Dispose() => times[n] = Stopwatch.GetTimestamp() - start;
    }

    static async Task Pay(int n, string tenant)
    {
        using var clock = new Clock(n);
        await Bank.Reserve();
        await Bank.Charge(n).ConfigureAwait(false); // the slow one
        await Bank.Confirm();
        GC.KeepAlive(tenant);
    }

    // Of five calls, one finishes at once and one fails.
    static async ValueTask<int> Mixed(int n)
    {
        using var clock = new Clock(n);
        if (n % 5 == 0) return n;
        Task stored = Task.Delay(40);
        GC.KeepAlive(stored);
        await stored;
        if (n % 5 == 1) throw n % 2 == 0 ? new OperationCanceledException() : new InvalidOperationException();
        await Task.Yield();
        return n;
    }

    [AsyncMethodBuilder(typeof(PoolingAsyncValueTaskMethodBuilder))]
    static async ValueTask Pooled(int n) => await Task.Delay(1);

    static async Task Hop() => await Task.Yield();

    static async Task Repeat()
    {
        for (int i = 0; i < 10; i++) await Task.Delay(2);
        await Task.Delay(20);
    }

    static async Task<T> Generic<T>(T item) { await Task.Delay(20); return item; }

    static async void Forgotten(TaskCompletionSource done) { await Task.Delay(20); done.SetResult(); }

    static async Task Call(string name, int n)
    {
        async Task Local() => await Task.Delay(20 + n % 2);
        var done = new TaskCompletionSource(TaskCreationOptions.RunContinuationsAsynchronously);
        switch (name)
        {
            case "pay": await Pay(n, n % 25 == 0 ? "slow" : "quick"); break;
            case "mixed": try { await Mixed(n); } catch (SystemException) { } break;
            case "repeat": await Repeat(); break;
            case "hop": await Hop(); break;
            case "pooled": await Pooled(n); break;
            case "generic": await Generic("item"); break;
            case "local": await Local(); break;
            case "void": Forgotten(done); await done.Task; break;
            case "precompiled": await new SemaphoreSlim(0).WaitAsync(20); break;
            case "blocking": await Pay(1, "quick"); Thread.Sleep(300); break; // this runs before Pay's last `ret`
        }
    }

    static void Main()
    {
        Console.WriteLine("ready");
        while (Console.ReadLine()?.Split() is [string names, string number])
        {
            int count = int.Parse(number), next = -1;
            times = new long[count + 1];
            long allocated = GC.GetTotalAllocatedBytes(true);
            Task all = Task.WhenAll(Enumerable.Range(0, 16).Select(_ => Task.Run(async () =>
            {
                for (int n; (n = Interlocked.Increment(ref next)) < count;)
                    foreach (string name in names.Split('+')) await Call(name, n);
            })));
            while (!all.Wait(50)) GC.Collect(2, GCCollectionMode.Forced, true, true);
            allocated = GC.GetTotalAllocatedBytes(true) - allocated;
            Console.WriteLine($"{allocated / count} {string.Join(' ', times.Take(count))}");
        }
    }
}
