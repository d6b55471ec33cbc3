// Burns CPU after two awaits. Each line on the standard input is a number of calls.
using System;
using System.Diagnostics;
using System.Runtime.CompilerServices;
using System.Threading.Tasks;

namespace Demo;

static class Awaiting
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Burn()
    {
        for (var clock = Stopwatch.StartNew(); clock.ElapsedMilliseconds < 3;) { }
    }

    static async Task Inner()
    {
        await Task.Delay(1);
        await Task.Yield();
        Burn();
    }

    static async Task Outer(int calls)
    {
        for (int i = 0; i < calls; i++) await Inner();
    }

    static void Main()
    {
        Console.WriteLine("ready");
        for (string line; (line = Console.ReadLine()) != null; Console.WriteLine("done")) Outer(int.Parse(line)).Wait();
    }
}
