// Stacks that are hard to walk. An order is a name and a CPU time in milliseconds.
using System;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

namespace Demo
{
    class Account { public int Balance = 1; }

    static unsafe class Awkward
    {
        // Optimized code has no frame pointer where it can do without. Old frameworks lack the option's name.
        const MethodImplOptions Optimized = MethodImplOptions.NoInlining | (MethodImplOptions)512;
        const int ThreadClock = 3, Depth = 500;
        static long sink;

        struct TwoPages { public fixed byte Bytes[8192]; }

        [MethodImpl(Optimized)]
        static void Leaf(byte* bytes)
        {
            long sum = bytes[5];
            for (int i = 0; i < 20000; i++)
                sum += i ^ sum;
            sink = sum;
        }

        [MethodImpl(Optimized)] static void Big() { TwoPages local = default; Leaf(local.Bytes); sink++; }
        [MethodImpl(Optimized)] static void Inner() { Big(); sink++; }
        [MethodImpl(Optimized)] static void Outer() { for (int i = 0; i < 10; i++) Inner(); }

        // Its first instruction faults.
        [MethodImpl(Optimized)] static int Read(Account account) => account.Balance;

        [MethodImpl(Optimized)]
        static void Guarded()
        {
            try { sink += Read(null); }
            catch (NullReferenceException) { }
        }

        [DllImport("libc")] static extern int clock_gettime(int clock, long* time);

        static long CpuMilliseconds()
        {
            long* time = stackalloc long[2];
            clock_gettime(ThreadClock, time);
            return time[0] * 1000 + time[1] / 1000000;
        }

        [MethodImpl(Optimized)]
        static void Burn()
        {
            byte* bytes = stackalloc byte[8];
            for (long end = CpuMilliseconds() + 50; CpuMilliseconds() < end;)
                Leaf(bytes);
        }

        [MethodImpl(Optimized)] static void Descend(int depth) { if (depth > 0) Descend(depth - 1); else Burn(); sink++; }

        // These two take the same CPU time.
        [MethodImpl(Optimized)] static void Deep() { Descend(Depth); sink++; }
        [MethodImpl(Optimized)] static void Shallow() { Descend(1); sink++; }

        static void Main()
        {
            Console.WriteLine("ready");
            for (string line; (line = Console.ReadLine()) != null; Console.WriteLine("done"))
            {
                string[] words = line.Split();
                for (long end = CpuMilliseconds() + int.Parse(words[1]); CpuMilliseconds() < end;)
                {
                    if (words[0] == "big") Outer();
                    if (words[0] == "fault") Guarded();
                    if (words[0] == "uneven") Deep();
                    if (words[0] == "uneven" || words[0] == "shallow") Shallow();
                }
            }
        }
    }
}
