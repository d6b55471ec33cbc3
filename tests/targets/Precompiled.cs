// Calls framework methods that have ReadyToRun code and cannot be inlined. Each order is a word and a number.
using System;
using System.Diagnostics;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.Loader;

namespace Demo
{
    static class Precompiled
    {
        static long sink;

        // Through a delegate, so that the JIT cannot copy the method into its caller.
        static readonly Func<int, int, int> Days = DateTime.DaysInMonth;

        [MethodImpl(MethodImplOptions.NoInlining)]
        static void Call(int times)
        {
            for (int i = 0; i < times; i++) sink += Days(2000 + i % 100, 2);
        }

        [MethodImpl(MethodImplOptions.NoInlining)]
        static void Spin(int milliseconds)
        {
            for (var clock = Stopwatch.StartNew(); clock.ElapsedMilliseconds < milliseconds;) Call(10000);
        }

        static void Compile(int count)
        {
            for (int i = 0; i < count; i++)
            {
                var method = new DynamicMethod("Made" + sink++, typeof(void), Type.EmptyTypes);
                method.GetILGenerator().Emit(OpCodes.Ret);
                var made = (Action)method.CreateDelegate(typeof(Action));
                made();
                System.Runtime.InteropServices.GCHandle.Alloc(made);
            }
        }

        static void Main()
        {
            Console.WriteLine("ready");
            for (string order; (order = Console.ReadLine()) != null;)
            {
                string[] words = order.Split(' ');
                if (words[0] == "call") Call(int.Parse(words[1]));
                if (words[0] == "spin") Spin(int.Parse(words[1]));
                if (words[0] == "compile") { sink = 0; Compile(int.Parse(words[1])); }
                if (words[0] == "load") AssemblyLoadContext.Default.LoadFromAssemblyPath(words[1]);
                Console.WriteLine("done");
            }
        }
    }
}
