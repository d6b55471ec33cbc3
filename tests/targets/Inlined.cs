// Small methods that the JIT inlines, in shapes whose stacks are known. An order is a shape and the milliseconds for it.
using System;
using System.Diagnostics;
using System.Runtime.CompilerServices;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Demo;

static class Inlined
{
    static int state;
    static object kept;

    [MethodImpl(NoInlining)]
    static int Work(int n)
    {
        for (int i = 0; i < 2000; i++) n = n * 31 + i;
        return n;
    }

    [MethodImpl(NoInlining)]
    static int Work(long n) => Work((int)n) + 1;

    [MethodImpl(AggressiveInlining)]
    static int Inner(int n) => Work(n) + 1; // Inner's line

    [MethodImpl(AggressiveInlining)]
    static int Outer(int n) => Inner(n) + 1;

    [MethodImpl(AggressiveInlining)]
    static int Other(int n) => Work(n) + 2;

    [MethodImpl(AggressiveInlining)]
    static int Overloaded(int n) => Work((long)n) + 3;

    [MethodImpl(AggressiveInlining)]
    static int Either(int n) => (n & 1) == 0 ? Inner(n) : Other(n);

    [MethodImpl(AggressiveInlining)]
    static object Make(int n) => new int[n & 7];

    [MethodImpl(NoInlining)]
    static void Nested() => state = Outer(state);

    [MethodImpl(NoInlining)]
    static void Statements()
    {
        state = Inner(state);
        state = Other(state);
        state = Work(state);
    }

    [MethodImpl(NoInlining)]
    static void Ambiguous() => state = Either(state);

    [MethodImpl(NoInlining)]
    static void Overloads() => state = Other(state) + Overloaded(state);

    [MethodImpl(NoInlining)]
    static void Allocating()
    {
        for (int i = 0; i < 1000; i++) kept = Make(i);
    }

    [MethodImpl(NoInlining)]
    static void Parsing()
    {
        for (int i = 0; i < 100; i++) kept = Version.Parse("10.20.3000.40000");
    }

    static void Main()
    {
        Console.WriteLine("ready");
        while (Console.ReadLine()?.Split(' ') is string[] order)
        {
            var flags = System.Reflection.BindingFlags.Static | System.Reflection.BindingFlags.NonPublic;
            var shape = (Action)typeof(Inlined).GetMethod(order[0], flags).CreateDelegate(typeof(Action));
            for (var clock = Stopwatch.StartNew(); clock.ElapsedMilliseconds < int.Parse(order[1]);) shape();
            Console.WriteLine("done");
        }
    }
}
