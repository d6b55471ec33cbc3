// Spins for the ordered milliseconds in an async method that has resumed, inside a lambda and a local function.
using System;
using System.Diagnostics;
using System.Runtime.CompilerServices;
using System.Threading.Tasks;

namespace Demo
{
    static class Resume
    {
        static long sink;

        [MethodImpl(MethodImplOptions.NoInlining)]
        static void Repeat(int milliseconds, Action work)
        {
            var clock = Stopwatch.StartNew();
            while (clock.ElapsedMilliseconds < milliseconds) work();
        }

        static async Task Fetch(Task signal) { await signal; }

        static async Task Serve(Task signal, int milliseconds)
        {
            [MethodImpl(MethodImplOptions.NoInlining)]
            long Spin(long value)
            {
                for (int i = 0; i < 100000; i++) value = value * 31 + i;
                return value;
            }

            await Fetch(signal);
            Repeat(milliseconds, () => sink += Spin(sink));
        }

        static void Main()
        {
            Console.WriteLine("ready");
            for (string order; (order = Console.ReadLine()) != null;)
            {
                var signal = new Task(() => { });
                Task served = Serve(signal, int.Parse(order));
                signal.Start(); // only now, so that both methods have had to wait
                served.Wait();
                Console.WriteLine("done");
            }
        }
    }
}
