// It does one thing and then another, while a timer forces a collection each second. An order is the length of each phase.
using System;
using System.Diagnostics;
using System.Runtime.CompilerServices;
using System.Threading;

namespace Demo
{
    static class Phases
    {
        const MethodImplOptions Apart = MethodImplOptions.NoInlining;
        static long sink;
        static object kept;

        [MethodImpl(Apart)] static void Spin() { for (int i = 0; i < 300000; i++) sink = sink * 31 + i; }
        [MethodImpl(Apart)] static void Allocate() { for (int i = 0; i < 10; i++) kept = new byte[10000]; }
        [MethodImpl(Apart)] static void A() { Spin(); Allocate(); sink++; }
        [MethodImpl(Apart)] static void B() { Spin(); Allocate(); sink--; }
        [MethodImpl(Apart)] static void Doze(int milliseconds) { Thread.Sleep(milliseconds); sink++; }
        [MethodImpl(Apart)] static void Collect() { GC.Collect(); sink++; }

        static long Now() => DateTimeOffset.UtcNow.ToUnixTimeMilliseconds();

        static void Repeat(int milliseconds, Action work)
        {
            for (var clock = Stopwatch.StartNew(); clock.ElapsedMilliseconds < milliseconds;) work();
        }

        // The answer has the times of day, in milliseconds: of the start, of the change, of the end, and of each collection.
        static string Obey(int milliseconds)
        {
            string collections = "";
            var timer = new Thread(() =>
            {
                for (int left = 2 * milliseconds; left > 500; left -= 1000)
                {
                    Doze(500);
                    collections += " " + Now();
                    Collect();
                    Doze(500);
                }
            }) { Name = "Timer" };
            timer.Start();
            long start = Now();
            Repeat(milliseconds, A);
            long change = Now();
            Repeat(milliseconds, B);
            long end = Now();
            timer.Join();
            return start + " " + change + " " + end + collections;
        }

        static void Main()
        {
            Console.WriteLine("ready");
            for (string order; (order = Console.ReadLine()) != null;) Console.WriteLine(Obey(int.Parse(order)));
        }
    }
}
