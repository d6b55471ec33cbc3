// Hangs whose causes are known in advance. Each order is a line: a word and a number.
// A comment at the end of a line names it, so that a test can find its number.
using System;
using System.Collections.Generic;
using System.Linq;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;

namespace Demo
{
    class Account { }

    // System.Threading.Lock came with .NET 9, and this program is built for all.
    class NewLock
    {
        public readonly Action Enter, Exit;

        public NewLock()
        {
            object inner = Activator.CreateInstance(Type.GetType("System.Threading.Lock"));
            Enter = (Action)Delegate.CreateDelegate(typeof(Action), inner, "Enter");
            Exit = (Action)Delegate.CreateDelegate(typeof(Action), inner, "Exit");
        }
    }

    static class Jobs
    {
        public static readonly List<object> Kept = new List<object>();

        public static async Task WaitAsync(Task reply)
        {
            await Task.Yield();
            await reply; // reply
        }

        public static async Task<T> RunAsync<T>(Task reply)
        {
            await WaitAsync(reply); // run
            return default(T);
        }

        public static async Task BatchAsync(int count, int hung)
        {
            var never = new TaskCompletionSource<int>();
            Kept.Add(never);
            var calls = Enumerable.Range(0, count).Select(n => RunAsync<string>(n < hung ? never.Task : Task.Delay(1))).ToArray();
            Kept.Add(calls);
            Task.WaitAll(calls.Skip(hung).ToArray());
            await Task.WhenAll(calls); // batch
        }

        public static async void Forget()
        {
            await Task.Delay(3600000); // forget
        }
    }

    static class Hung
    {
        const MethodImplOptions Apart = MethodImplOptions.NoInlining;
        static volatile bool busy;
        static long sink;

        static Thread Start(string name, ThreadStart work)
        {
            var thread = new Thread(work) { Name = name, IsBackground = true };
            thread.Start();
            return thread;
        }

        // Returns once the threads have met, and have all gone to sleep.
        static void Park(int count, Func<int, string> name, Action<int, Action> work)
        {
            var met = new Barrier(count);
            int passed = 0;
            Action meet = () => { met.SignalAndWait(); Interlocked.Increment(ref passed); };
            var threads = Enumerable.Range(0, count).Select(n => Start(name(n), () => work(n, meet))).ToArray();
            while (Volatile.Read(ref passed) < count || threads.Any(each => (each.ThreadState & ThreadState.WaitSleepJoin) == 0))
                Thread.Sleep(5);
        }

        [MethodImpl(Apart)]
        static void Transfer(Account from, Account to, Action meet)
        {
            lock (from)
            {
                meet();
                lock (to) // transfer
                    sink++;
            }
        }

        static void Cycle(int count)
        {
            var accounts = Enumerable.Range(0, count).Select(_ => new Account()).ToArray();
            Park(count, n => $"teller {n} in a cycle of {count}", (n, meet) => Transfer(accounts[n], accounts[(n + 1) % count], meet));
        }

        // Each of two threads takes one lock, and then the other's.
        static void Cross(string name, Action holdA, Action wantB, Action holdB, Action wantA)
        {
            Park(2, n => name + " " + n, (n, meet) => { (n == 0 ? holdA : holdB)(); meet(); (n == 0 ? wantB : wantA)(); });
        }

        [MethodImpl(Apart)] static void Hold(Action meet) { meet(); Thread.Sleep(Timeout.Infinite); sink++; }
        [MethodImpl(Apart)] static void Spin() { while (busy) sink++; }

        // Two locks are taken in both orders, but never both at once.
        static void Contend(object first, object second)
        {
            while (busy)
            {
                lock (first) Thread.Sleep(sink++ % 64 == 0 ? 1 : 0);
                lock (second) Thread.Sleep(sink++ % 64 == 0 ? 1 : 0);
            }
        }

        static void Obey(string order)
        {
            string[] words = order.Split(' ');
            int number = words.Length > 1 ? int.Parse(words[1]) : 0;
            object gate = new Account(), other = new Account();
            var shared = new ReaderWriterLockSlim();
            Action enter = () => Monitor.Enter(gate), enterOther = () => Monitor.Enter(other);
            switch (words[0])
            {
                case "cycle": Cycle(number); break;
                case "newlock": var modern = new NewLock(); Cross("newlock", modern.Enter, enter, enter, modern.Enter); break;
                case "writer": Cross("writer", shared.EnterWriteLock, enter, enter, shared.EnterReadLock); break;
                case "reader": Cross("reader", shared.EnterReadLock, enter, enter, shared.EnterWriteLock); break;
                case "timed": Cross("timed", enter, enterOther, enterOther, () => Monitor.TryEnter(gate, 3600000)); break;
                case "patient": Cross("patient", shared.EnterReadLock, enter, enter, () => shared.TryEnterWriteLock(3600000)); break;
                case "queue":
                    Park(1, _ => "holder", (_, meet) => { lock (gate) Hold(meet); });
                    Park(number, _ => "waiter", (_, meet) => { meet(); enter(); });
                    break;
                case "orphan":
                    Start("gone", () => enter()).Join();
                    Park(1, _ => "orphan", (_, meet) => { meet(); enter(); });
                    break;
                case "crowd": Park(number, _ => "crowd", (_, meet) => Hold(meet)); break;
                case "awaits": Jobs.Kept.Add(Jobs.BatchAsync(number + 3, 3)); Jobs.Forget(); break;
                case "pile":
                    Jobs.Kept.Add(Jobs.BatchAsync(number, number));
                    Thread.Sleep(200 + number / 500); // until each has passed its yield
                    break;
                case "collect": GC.Collect(2, GCCollectionMode.Forced, true, true); break;
                case "heap": // in megabytes
                    for (int i = 0; i < number; i++)
                        Jobs.Kept.Add(Enumerable.Range(0, 16384).Select(n => Tuple.Create(new Account(), gate)).ToArray());
                    break;
                case "spin": busy = true; Start("spinner", Spin); break;
                case "contend":
                    busy = true;
                    for (int i = 0; i < number; i++) { Start("left", () => Contend(gate, other)); Start("right", () => Contend(other, gate)); }
                    break;
                case "rest": busy = false; break;
            }
        }

        static void Main()
        {
            Console.WriteLine("ready");
            for (string order; (order = Console.ReadLine()) != null;)
            {
                Obey(order);
                Console.WriteLine("done");
            }
        }
    }
}
