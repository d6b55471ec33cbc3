// Waits whose lengths are known in advance. Each order is a line: a word and a number.
using System;
using System.Diagnostics;
using System.Net;
using System.Net.Sockets;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;
using System.Threading.Tasks;

namespace Demo
{
    static class Waits
    {
        const MethodImplOptions Apart = MethodImplOptions.NoInlining;
        static readonly TaskCompletionSource<int> never = new TaskCompletionSource<int>();
        static readonly SemaphoreSlim arrived = new SemaphoreSlim(0);
        static Timer timer;
        static Socket listener;
        static long sink;

        static long Microseconds(Stopwatch clock) { return clock.Elapsed.Ticks / 10; }

        [MethodImpl(Apart)] static void Long() { Thread.Sleep(30); sink++; }
        [MethodImpl(Apart)] static void Short() { Thread.Sleep(10); sink++; }
        [MethodImpl(Apart)] static void Nap(int milliseconds) { Thread.Sleep(milliseconds); sink++; }
        [MethodImpl(Apart)] static void WaitForResult() { arrived.Release(); sink += never.Task.Result; }

        [MethodImpl(Apart)]
        static void Descend(int depth)
        {
            if (depth == 1) WaitForResult(); else Descend(depth - 1);
            sink++;
        }

        [MethodImpl(Apart)]
        static void Work(int milliseconds)
        {
            var clock = Stopwatch.StartNew();
            while (clock.ElapsedMilliseconds < milliseconds)
                for (int i = 0; i < 500; i++) sink = sink * 31 + i;
        }

        // The answer is the time that each of the two took in all.
        static string InTurn(int rounds, Action first, Action second)
        {
            Stopwatch one = new Stopwatch(), other = new Stopwatch();
            for (int i = 0; i < rounds; i++)
            {
                one.Start(); first(); one.Stop();
                other.Start(); second(); other.Stop();
            }
            return Microseconds(one) + " " + Microseconds(other);
        }

        [DllImport("libc")] static extern int usleep(int microseconds);
        [DllImport("stall")] static extern void stall();
        [MethodImpl(Apart)] static void CallLibrary() { stall(); sink++; }

        class Stuck
        {
            ~Stuck() { WaitForResult(); sink++; }
            [MethodImpl(Apart)] public static void Abandon() { new Stuck(); }
        }

        // Starts the pool, its gate, the timer thread and the socket engine, and leaves them with nothing to do.
        static void StartIdleThreads()
        {
            Parallel.For(0, 4, _ => Thread.Sleep(10));
            timer = new Timer(_ => { }, null, 3600000, Timeout.Infinite);
            listener = new Socket(AddressFamily.InterNetwork, SocketType.Stream, ProtocolType.Tcp);
            listener.Bind(new IPEndPoint(IPAddress.Loopback, 0));
            listener.Listen(1);
            listener.AcceptAsync();
        }

        static Thread Start(string name, ThreadStart work)
        {
            var thread = new Thread(work) { Name = name, IsBackground = true };
            thread.Start();
            return thread;
        }

        [MethodImpl(Apart)] static void AwaitJobs(WaitHandle jobs) { while (!jobs.WaitOne(200)) sink++; }
        [MethodImpl(Apart)] static void AwaitTurn(WaitHandle turn) { turn.WaitOne(30); sink++; }

        // Three threads that only wait for work, and ten that spend half of their time in the same kind of wait.
        static void StartLoops()
        {
            var silent = new ManualResetEvent(false);
            for (int i = 0; i < 3; i++) Start("Loop", () => AwaitJobs(silent));
            for (int i = 0; i < 10; i++) Start("Worker", () => { for (;;) { AwaitTurn(silent); Long(); } });
        }

        static string Obey(string order)
        {
            string[] words = order.Split(' ');
            int number = words.Length > 1 ? int.Parse(words[1]) : 0;
            switch (words[0])
            {
                case "sleep": return InTurn(number, Long, Short);
                case "mixed": return InTurn(number, () => Work(30), Short);
                case "nap": return InTurn(1, () => Nap(number), Short);
                case "idle": StartIdleThreads(); break;
                case "loops": StartLoops(); break;
                case "heir": Task.Run(() => Start(null, () => Nap(number))); break;
                case "block": Task.Run(() => WaitForResult()); arrived.Wait(); break;
                case "deep": Start("Deep", () => Descend(number)); arrived.Wait(); break;
                case "named": Start(order.Substring(order.IndexOf(' ', 6) + 1), () => Nap(number)); break;
                case "finalize": Stuck.Abandon(); GC.Collect(); arrived.Wait(); break;
                case "library": Start("Native", CallLibrary); break;
                case "doze": for (int i = 0; i < number; i++) usleep(1); break;
                case "crowd": for (int i = 0; i < number; i++) { Start("Crowd", () => Descend(20)); arrived.Wait(); } break;
                case "churn": for (int i = 0; i < number; i++) Start("Brief", () => Nap(1)).Join(); break;
            }
            return "done";
        }

        // Orders on the command line are obeyed in place of those on the standard input.
        static void Main(string[] orders)
        {
            foreach (string order in orders) Console.WriteLine(Obey(order));
            if (orders.Length > 0) return;
            Console.WriteLine("ready");
            for (string order; (order = Console.ReadLine()) != null;) Console.WriteLine(Obey(order));
        }
    }
}
