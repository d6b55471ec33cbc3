// Calls that the JIT can hide from a probe, and some like them that it cannot.
// An order is a number of requests. The answer is how often Visit was called for them.
using System;
using System.Runtime.CompilerServices;
using System.Threading;

static class Hidden
{
    static long sink;
    static int visits;

    // .NET 10 inlines a method whose handler has a filter, and none that has a plain catch.
    static int Filtered(string text)
    {
        try { return int.Parse(text); }
        catch (Exception e) when (e is FormatException || e is OverflowException) { return 0; }
    }

    static int Caught(string text)
    {
        try { return int.Parse(text); }
        catch (FormatException) { return 0; }
    }

    // Visit is never inlined. But once Next is inlined into it, it ends by calling itself, and that becomes a loop.
    static int Visit(int left, int sum)
    {
        visits++;
        if (left < 0)
        {
            try { sink = int.Parse("1"); }
            catch (FormatException) { }
        }
        if (left == 0) return sum;
        return Next(left, sum);
    }

    static int Next(int left, int sum) => Visit(left - 1, sum + 1);

    // Both are small enough to be inlined, but only a caller that is never optimized calls Spared.
    static int Small(int n) => n + 1;
    static int Spared(int n) => n + 2;

    // Some runtimes inline it in spite of the attribute.
    [MethodImpl(MethodImplOptions.NoOptimization)]
    static int Unpolished(int n) => n + 3;

    [MethodImpl(MethodImplOptions.NoOptimization)]
    static void Unoptimized() { sink += Spared(1); }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Serve(int n) { sink += Filtered("1") + Caught("2") + Visit(5, 0) + Small(n) + Unpolished(n); }

    // It never runs, so it has no body to probe.
    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Serve(string text) { sink += Small(text.Length); }

    static void Main()
    {
        Console.WriteLine("ready");
        for (string order; (order = Console.ReadLine()) != null; Console.WriteLine(visits))
        {
            if (order == "exit") return;
            visits = 0;
            for (int n = 0; n < int.Parse(order); n++)
            {
                Serve(n);
                Unoptimized();
                if (n % 100 == 99) Thread.Sleep(30); // lets the runtime compile the next tier
            }
        }
    }
}
