// Work whose tracing is dear. Each order is a line of a word and numbers, and its answer is the nanoseconds for a turn.
using System;
using System.Diagnostics;
using System.Linq;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

namespace Demo
{
    static class Costly
    {
        static int sink;

        [MethodImpl(MethodImplOptions.NoInlining)]
        static void Leaf() { sink++; }

        [MethodImpl(MethodImplOptions.NoInlining)]
        static void Throw() { throw new InvalidOperationException(); }

        static void Act(string word)
        {
            if (word == "call") Leaf();
            else if (word == "malloc") Marshal.FreeHGlobal(Marshal.AllocHGlobal(100));
            else try { Throw(); } catch (InvalidOperationException) { }
        }

        // It takes `count` turns at this depth, and no more than `rate` a second.
        [MethodImpl(MethodImplOptions.NoInlining)]
        static long Descend(string word, int depth, int count, int rate)
        {
            if (depth > 0)
            {
                long result = Descend(word, depth - 1, count, rate);
                sink++; // so that it is no tail call
                return result;
            }
            var clock = Stopwatch.StartNew();
            for (long turn = 0; turn < count; turn++)
            {
                while (clock.ElapsedTicks < turn * Stopwatch.Frequency / rate) { }
                Act(word);
            }
            return clock.Elapsed.Ticks * 100 / count;
        }

        static void Main()
        {
            Leaf();
            Console.WriteLine("ready");
            for (string order; (order = Console.ReadLine()) != null;)
            {
                int[] numbers = order.Split(' ').Skip(1).Select(int.Parse).ToArray();
                Console.WriteLine(Descend(order.Split(' ')[0], numbers[0], numbers[1], numbers[2]));
            }
        }
    }
}
