// Makes 1,009 calls in its first moments, and ends 300 ms after its start with the status that it is given.
using System;
using System.Runtime.CompilerServices;
using System.Threading;

namespace Demo
{
    class Job { public string Queue; }

    static class Brief
    {
        static long sink;

        [MethodImpl(MethodImplOptions.NoInlining)] static void Work(Job job) { sink++; }

        static int Main(string[] arguments)
        {
            for (int n = 0; n < 1009; n++) Work(new Job { Queue = n % 2 == 0 ? "even" : "odd" });
            Later();
            Thread.Sleep(250);
            return int.Parse(arguments[0]);
        }

        // Its assembly is precompiled, and was not loaded until now.
        [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.NoOptimization)]
        static void Decode() { for (int n = 0; n < 101; n++) sink += System.Web.HttpUtility.UrlDecode("a+b").Length; }

        // The first needs an assembly that was not loaded until now. The second is precompiled.
        [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.NoOptimization)]
        static void Later()
        {
            for (int n = 0; n < 101; n++) sink += Library.Score(n) + (System.IO.Directory.Exists("/") ? 1 : 0);
            Decode();
            Console.WriteLine("worked");
        }
    }
}
