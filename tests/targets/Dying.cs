// Prints "ready", and then ends in the way that a line on its standard input names. Nothing of an ending is compiled
// before that. With the arguments PORT and FILE, it first takes what only one instance can have.
using System;
using System.Collections.Generic;
using System.IO;
using System.IO.MemoryMappedFiles;
using System.Linq.Expressions;
using System.Net;
using System.Net.Sockets;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;
using System.Threading.Tasks;

class StockException : Exception
{
    public StockException(string message, Exception inner = null) : base(message, inner) { }
}

class Shelf<T>
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Take<U>(T item, U other) => throw new KeyNotFoundException("the shelf is empty");
}

static class Dying
{
    const MethodImplOptions Kept = MethodImplOptions.NoInlining;
    const MethodImplOptions Optimized = Kept | MethodImplOptions.AggressiveOptimization;
    static readonly List<object> held = new();
    static volatile int[] missing;
    static volatile int counter;

    [DllImport("libc")] static extern int atoi(nint text);
    [DllImport("libc")] static extern void abort();
    [DllImport("libc")] static extern nint calloc(nint count, nint size);
    [DllImport("libc")] static extern void free(nint block);
    [DllImport("libc")] static extern void _exit(int status);
    [DllImport("libfaulty")] static extern int plugin_run(nint text);

    [MethodImpl(Kept)] static void Reserve() => throw new StockException("item 7 is épuisé");
    [MethodImpl(Kept)] static void Order() { Reserve(); counter++; }
    [MethodImpl(Kept)] static void Shout() => throw new StockException("one\n\u001b[2Jtwo " + new string('x', 3000));
    [MethodImpl(Kept)] static void UseNull() => counter = missing[0];
    [MethodImpl(Kept)] static void Share() => counter = 12 / counter;
    [MethodImpl(Kept)] static unsafe void UseWildPointer() => counter = *(int*)0x5a5a5a5000;
    [MethodImpl(Kept)] static void SurviveNull() { try { UseNull(); } catch (NullReferenceException) { } }
    [MethodImpl(Kept)] static void TidyUp() { try { Order(); } finally { SurviveNull(); } }
    [MethodImpl(Kept)] static void Panic(Exception cause) { Environment.FailFast("the stock is negative", cause); counter++; }
    [MethodImpl(Kept)] static void Quit(int status) { Environment.Exit(status); counter++; }
    [MethodImpl(Kept)] static void QuitNatively() { _exit(5); counter++; }
    [MethodImpl(Kept)] static void ParseGarbage() => counter = atoi(24);
    [MethodImpl(Optimized)] static void CallPlugin() => counter = plugin_run(24);
    [MethodImpl(Kept)] static void Abort() { abort(); counter++; }
    [MethodImpl(Kept)] static void FreeTwice() { nint block = calloc(1, 48); free(block); free(block); counter++; }

    [MethodImpl(Kept)] static int Even(int n) => Odd(n + 1) + 1;
    [MethodImpl(Kept)] static int Odd(int n) => Even(n + 1) + 2;
    [MethodImpl(Kept)] static void StartCounting() => counter = Even(0);
    [MethodImpl(Optimized)] static int Descend(int n) => Descend(n + 1) * 3 + counter;
    [MethodImpl(Optimized)] static void StartDescent() => counter = Descend(0) + 1;
    [MethodImpl(Kept)] static int Visit(int n) { if (n % 500 == 0 && n < 10000) Thread.Sleep(30); return Step(n) + 1; }
    static int Step(int n) => Visit(n + 1) + 1;
    [MethodImpl(Kept)] static void StartVisits() => counter = Visit(0);
    [MethodImpl(Kept)] static unsafe void TakeHugeFrame() { byte* all = stackalloc byte[(64 << 20) + counter]; counter = all[5]; }

    [MethodImpl(Kept)]
    static void Translate()
    {
        try
        {
            try { UseNull(); }
            catch (Exception cause) { throw new InvalidOperationException("no list", cause); }
        }
        catch (Exception cause) { throw new StockException("no stock", cause); }
    }

    [MethodImpl(Kept)]
    static void Fill(int bytes)
    {
        for (long total = 0; total < 1 << 30; total += bytes) // it stops, should there be no limit
        {
            var block = new byte[bytes];
            block.AsSpan().Fill(1);
            held.Add(block);
        }
    }

    static async Task OrderLater() { await Task.Delay(1); Order(); }
    static async void FireAndForget() => await OrderLater();

    static void CollectAllTheTime()
    {
        new Thread(() => { for (; ; Thread.Sleep(1)) { missing = new int[2000]; GC.Collect(0); } }) { IsBackground = true }.Start();
        Thread.Sleep(20);
    }

    static void OnUnhandled(Action action) => AppDomain.CurrentDomain.UnhandledException += (_, _) => action();

    // A lock on a file that is mapped lasts as long as the address space does.
    static void TakeWhatIsExclusive(int port, string path)
    {
        var listener = new TcpListener(IPAddress.Loopback, port);
        listener.Start();
        var file = new FileStream(path, FileMode.OpenOrCreate, FileAccess.ReadWrite, FileShare.None);
        var mapped = MemoryMappedFile.CreateFromFile(file, null, 4096, MemoryMappedFileAccess.ReadWrite, HandleInheritability.None, true);
        held.AddRange(new object[] { listener, file, mapped, mapped.CreateViewAccessor() });
    }

    static int Main(string[] arguments)
    {
        if (arguments.Length == 2)
            TakeWhatIsExclusive(int.Parse(arguments[0]), arguments[1]);
        for (Console.WriteLine("ready"); Console.ReadLine() is string order and not "return"; )
            if (Obey(order))
                Console.WriteLine("done");
        return 4;
    }

    // True if it lives on.
    static bool Obey(string order)
    {
        switch (order)
        {
            case "ping": return true;
            case "catch-nulls": for (int i = 0; i < 20000; i++) SurviveNull(); GC.Collect(); return true;
            case "ignore-term": held.Add(PosixSignalRegistration.Create(PosixSignal.SIGTERM, it => it.Cancel = true)); return true;
            case "many-threads": for (int i = 0; i < 300; i++) new Thread(() => Thread.Sleep(-1)) { IsBackground = true }.Start(); return true;
            case "main": Order(); break;
            case "pool": ThreadPool.QueueUserWorkItem(_ => Order()); break;
            case "thread": new Thread(Order).Start(); break;
            case "async-void": FireAndForget(); break;
            case "inner": Translate(); break;
            case "aggregate": Task.WaitAll(Task.Run(Order), Task.Run(UseNull)); break;
            case "null": UseNull(); break;
            case "inlined": Inlining.Total(null); break;
            case "divide": Share(); break;
            case "finally": TidyUp(); break;
            case "generic": Shelf<Guid>.Take(Guid.Empty, "other"); break;
            case "shout": Shout(); break;
            case "dynamic": Expression.Lambda<Action>(Expression.Throw(Expression.Constant(new StockException("made"))), "Rule", null).Compile()(); break;
            case "handler": OnUnhandled(() => { SurviveNull(); GC.Collect(); }); Order(); break;
            case "handler-exit": OnUnhandled(() => Quit(1)); Order(); break;
            case "collecting": CollectAllTheTime(); Order(); break;
            case "fail-fast": Panic(null); break;
            case "fail-fast-cause": try { Order(); } catch (Exception cause) { Panic(cause); } break;
            case "overflow": StartCounting(); break;
            case "overflow-pool": ThreadPool.QueueUserWorkItem(_ => StartCounting()); break;
            case "overflow-optimized": StartDescent(); break;
            case "overflow-tiers": StartVisits(); break; // slowly, so that it is compiled anew on the way
            case "huge-frame": TakeHugeFrame(); break;
            case "native-fault": ParseGarbage(); break;
            case "plugin": CallPlugin(); break;
            case "wild": UseWildPointer(); break;
            case "abort": Abort(); break;
            case "abort-in-catch": try { UseNull(); } catch (NullReferenceException) { Abort(); } break;
            case "double-free": FreeTwice(); break;
            case "fill": Fill(1 << 20); break;
            case "fill-small": Fill(64); break;
            case "exit": Quit(3); break;
            case "native-exit": QuitNatively(); break;
            default: throw new ArgumentException(order);
        }
        return false;
    }
}

static class Inlining
{
    static int First(int[] prices) => prices[0] * 3;

    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization)]
    public static int Total(int[] prices) => First(prices) + 1;
}
