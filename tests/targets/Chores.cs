// Keeps the runtime at one kind of its own work for a while. An order is a chore and the milliseconds for it.
using System;
using System.Diagnostics;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;

namespace Demo;

static class Chores
{
    static object kept;
    static readonly object Gate = new object();

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Allocate()
    {
        for (int i = 0; i < 20000; i++) kept = new int[i % 8];
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void AllocateStrings()
    {
        for (int i = 0; i < 20000; i++) kept = new string('\0', 1 + i % 8);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Collect() => GC.Collect();

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Compile()
    {
        var method = new DynamicMethod("made", typeof(int), new[] { typeof(int) });
        ILGenerator il = method.GetILGenerator();
        il.Emit(OpCodes.Ldarg_0);
        for (int i = 1; i < 200; i++)
        {
            il.Emit(OpCodes.Ldarg_0);
            il.Emit(OpCodes.Ldc_I4, i);
            il.Emit(OpCodes.Div);
            il.Emit(OpCodes.Xor);
        }
        il.Emit(OpCodes.Ret);
        ((Func<int, int>)method.CreateDelegate(typeof(Func<int, int>)))(1);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Fail() => throw new InvalidOperationException();

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Throw()
    {
        try { Fail(); }
        catch (InvalidOperationException) { }
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Lock()
    {
        for (int i = 0; i < 20000; i++)
            lock (Gate) kept = null;
    }

    static void Main()
    {
        Console.WriteLine("ready");
        while (Console.ReadLine()?.Split(' ') is string[] order)
        {
            Action chore = order[0] switch
            {
                "allocate" => Allocate,
                "strings" => AllocateStrings,
                "collect" => Collect,
                "compile" => Compile,
                "throw" => Throw,
                _ => Lock,
            };
            for (var clock = Stopwatch.StartNew(); clock.ElapsedMilliseconds < int.Parse(order[1]);) chore();
            Console.WriteLine("done");
        }
    }
}
