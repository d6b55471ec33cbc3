// What only Mono needs: methods that are awkward to name in an AOT image, and a look at what the program inherited.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Reflection;
using System.Runtime.CompilerServices;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Demo
{
    struct Point { public int x; }

    class Box<T>
    {
        T value;
        [MethodImpl(NoInlining)] public T Get() { return value; }
        [MethodImpl(NoInlining)] public void Set(T other) { value = other; }
    }

    static class OnMono
    {
        static long sink;

        // In an AOT image these two have the same symbol, but for a number.
        [MethodImpl(NoInlining)] static void Same(int n) { sink += n; }
        [MethodImpl(NoInlining)] static void Same_int() { sink--; }
        [MethodImpl(NoInlining)] static void Größe() { sink++; }
        [MethodImpl(NoInlining)] static T Echo<T>(T value) { return value; }

        [MethodImpl(NoInlining)]
        static void UseCorlib(int rounds)
        {
            for (int i = 0; i < rounds; i++) sink += Version.Parse("1.2.3").Major;
        }

        static void UseGenerics()
        {
            var box = new Box<Point>();
            box.Set(Echo(new Point { x = 1 }));
            new List<Point>().Add(box.Get());
        }

        // Starts another Mono once the profiler has gone.
        static void Outlive()
        {
            Console.ReadLine();
            Process child = Process.Start("mono", Assembly.GetEntryAssembly().Location + " describe");
            child.WaitForExit();
            Console.WriteLine("child " + child.Id + " status " + child.ExitCode);
        }

        static void Obey(string order)
        {
            string[] words = order.Split(' ');
            switch (words[0])
            {
                case "corlib": UseCorlib(int.Parse(words[1])); break;
                case "generics": UseGenerics(); break;
                case "outlive": Outlive(); break;
                case "kill": Process.GetCurrentProcess().Kill(); break;
                case "describe":
                    Console.WriteLine("pid " + Process.GetCurrentProcess().Id);
                    Console.WriteLine("entry " + Assembly.GetEntryAssembly().GetName().Name);
                    Console.WriteLine("debug " + Environment.GetEnvironmentVariable("MONO_DEBUG"));
                    break;
            }
        }

        static void Main(string[] orders)
        {
            foreach (string order in orders) Obey(order);
            if (orders.Length > 0) return;
            Console.WriteLine("ready");
            for (string order; (order = Console.ReadLine()) != null; Console.WriteLine("done")) Obey(order);
        }
    }
}
