// Allocations, throws, lock waits and collections in known numbers. Each order is a line: a word and a number.
using System;
using System.Diagnostics;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;

namespace Demo
{
    class Refusal : Exception { }

    static class Eventful
    {
        class Parcel { public long A, B, C, D, E, F; } // 64 bytes

        const MethodImplOptions Apart = MethodImplOptions.NoInlining;
        static readonly object Gate = new object();
        static object sink;

        [MethodImpl(Apart)] static void MakeParcels(int count) { while (count-- > 0) sink = new Parcel(); }
        [MethodImpl(Apart)] static void MakeBuffers(int count) { while (count-- > 0) sink = new byte[1000000]; }
        [MethodImpl(Apart)] static void Refuse() { throw new Refusal(); }
        [MethodImpl(Apart)] static long Read(Parcel parcel) { return parcel.A; }
        [MethodImpl(Apart)] static void Rethrow() { try { Refuse(); } catch (Refusal) { throw; } }
        [MethodImpl(Apart)] static void Descend(int depth) { if (depth == 0) Refuse(); else Descend(depth - 1); sink = null; }
        static async Task Await() { await Task.FromException(new Refusal()); }

        static void Survive(int count, Action failing)
        {
            while (count-- > 0) try { failing(); } catch (Exception) { }
        }

        [MethodImpl(Apart)] static void Enter() { lock (Gate) sink = null; }

        // Answers with the microseconds that it waited, since a loaded machine oversleeps.
        static long Contend(int count, Action<Action> holding, Action waiting)
        {
            var clock = new Stopwatch();
            while (count-- > 0)
            {
                var held = new ManualResetEvent(false);
                var holder = new Thread(() => holding(() => { held.Set(); Thread.Sleep(20); }));
                holder.Start();
                held.WaitOne();
                clock.Start();
                waiting();
                clock.Stop();
                holder.Join();
            }
            return (long)(clock.Elapsed.TotalMilliseconds * 1000);
        }

        // System.Threading.Lock is newer than the framework that this is compiled for.
        static Action enterNew, exitNew;
        [MethodImpl(Apart)] static void EnterNew() { enterNew(); exitNew(); sink = null; }

        static long ContendNew(int count)
        {
            object gate = Activator.CreateInstance(Type.GetType("System.Threading.Lock"));
            enterNew = (Action)Delegate.CreateDelegate(typeof(Action), gate, "Enter");
            exitNew = (Action)Delegate.CreateDelegate(typeof(Action), gate, "Exit");
            return Contend(count, work => { enterNew(); work(); exitNew(); }, EnterNew);
        }

        [MethodImpl(Apart)] static void Force(int generation, bool blocking) { GC.Collect(generation, GCCollectionMode.Forced, blocking); sink = null; }

        static long Obey(string order)
        {
            string[] words = order.Split(' ');
            int number = words.Length > 1 ? int.Parse(words[1]) : 0;
            switch (words[0])
            {
                case "parcels": MakeParcels(number); break;
                case "buffers": MakeBuffers(number); break;
                case "throw": Survive(number, Refuse); break;
                case "rethrow": Survive(number, Rethrow); break;
                case "null": Survive(number, () => sink = Read(null)); break;
                case "await": while (number-- > 0) sink = Await(); break;
                case "deep": Survive(1, () => Descend(number)); break;
                case "storm": Survive(number, () => throw new Exception(new string('x', 20000))); break;
                case "contend": return Contend(number, work => { lock (Gate) work(); }, Enter);
                case "contend-new": return ContendNew(number);
                case "deadlock": Monitor.Enter(Gate); new Thread(Enter) { Name = "Stuck", IsBackground = true }.Start(); break;
                case "full": while (number-- > 0) Force(2, true); break;
                case "young": while (number-- > 0) Force(0, true); break;
                case "background": while (number-- > 0) { Force(2, false); Thread.Sleep(50); } break;
                case "sleep": Thread.Sleep(number); break;
            }
            return GC.CollectionCount(0);
        }

        // Orders on the command line are obeyed in place of those on the standard input.
        static void Main(string[] orders)
        {
            foreach (string order in orders) Obey(order);
            if (orders.Length > 0) return;
            Console.WriteLine("ready");
            for (string order; (order = Console.ReadLine()) != null;) Console.WriteLine(Obey(order));
        }
    }
}
