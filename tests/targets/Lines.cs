// Hot loops whose lines are known: the tests look for the comments that mark them.
using System;
using System.Diagnostics;
using System.Runtime.CompilerServices;
using System.Threading.Tasks;

namespace Demo
{
    static class Lines
    {
        static long sink;

        [MethodImpl(MethodImplOptions.NoInlining)]
        static void Plain()
        {
            long value = sink; // first of Plain
            for (int i = 0; i < 300000; i++) value = value * 31 + i; // hot in Plain
            sink = value;
        }

        static async Task Awaiting()
        {
            await Task.Yield();
            long value = sink;
            for (int i = 0; i < 3000000; i++) value = value * 31 + i; // hot in Awaiting
            sink = value;
        }

        static void Elsewhere()
        {
            sink++; // first of Elsewhere
#line 70000 "Other.cs"
            sink *= 3;
#line hidden
            sink *= 5;
#line 5 "Other.cs"
            sink *= 7;
#line default
        }

        static void Main()
        {
            Console.WriteLine("ready");
            for (string order; (order = Console.ReadLine()) != null;)
            {
                for (var clock = Stopwatch.StartNew(); clock.ElapsedMilliseconds < 700;)
                    if (order == "plain") Plain(); else Awaiting().Wait();
                Console.WriteLine("done");
            }
        }
    }
}
