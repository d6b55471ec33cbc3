// Calls whose number, time and arguments are known in advance. Each order is a line: a word and a number.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;
using System.Threading.Tasks;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Demo
{
    interface IShape { int Area(int scale); }
    class Square : IShape { [MethodImpl(NoInlining)] public int Area(int scale) => scale * scale; }
    class Animal { public virtual int Speak(int times) => 0; }
    class Dog : Animal { [MethodImpl(NoInlining)] public override int Speak(int times) => times + 1; }

    class Box<T>
    {
        [MethodImpl(NoInlining)] public static void Put(T item, int count) { }
        [MethodImpl(NoInlining)] public async Task PutAsync(T item, int count) { await Task.Yield(); Probed.sink += item.GetHashCode() + count; }
    }

    enum Colour : byte { Red = 1, Green = 2, Blue = 200 }
    [Flags] enum Rights { None = 0, Read = 1, Write = 2, Run = 4 }
    struct Pair { public long A, B; }
    struct Mixed { public double Weight; public int Count; }
    struct Wide { public long A, B, C; }

    class Cart
    {
        [MethodImpl(NoInlining)]
        public Wide Crowded(Pair pair, double price, Mixed mixed, Wide wide, int? maybe, int last, string after) => wide;

        [MethodImpl(NoInlining)]
        public async Task<int> AddAsync(byte shelf, string sku, Pair pair, long id, Colour colour, int unused)
        {
            await Task.Yield();
            await Task.Delay(1);
            return shelf + sku.Length + (int)(pair.A + id) + (int)colour;
        }
    }

    static class Probed
    {
        public static long sink;

        [MethodImpl(NoInlining)] static void Plain(int n) { sink += n; }
        [MethodImpl(NoInlining)] static void Other(int n) { sink -= n; }
        [MethodImpl(NoInlining)] static void Twin(int n) { sink += n; } // the compiler gives it the IL of Plain
        [MethodImpl(NoInlining)] static void Handler(int n) { sink ^= n; }
        [MethodImpl(NoInlining)] static T Echo<T>(T value, int n) => value;
        [MethodImpl(NoInlining)] static void Over(int n) { sink += 2; }
        [MethodImpl(NoInlining)] static void Over(string text) { sink += 3; }
        static int Tiny(int n) => n + 1;
        [MethodImpl(NoInlining)] static Func<int, int> NamesTiny() => Tiny;
        [MethodImpl(NoInlining)] static void NeverUsesTiny(int n) { sink -= Tiny(n); }
        [MethodImpl(NoInlining)] static void UsesTiny(int n) { sink += Tiny(n); }

        [MethodImpl(NoInlining)] static void Many1() { sink += 11; }
        [MethodImpl(NoInlining)] static void Many2() { sink += 12; }
        [MethodImpl(NoInlining)] static void Many3() { sink += 13; }
        [MethodImpl(NoInlining)] static void Many4() { sink += 14; }
        [MethodImpl(NoInlining)] static void Many5() { sink += 15; }

        [MethodImpl(NoInlining)]
        static void Looping(int rounds)
        {
            for (int i = 0; i < rounds; i++) sink += i;
        }

        [MethodImpl(NoInlining)]
        static void Flaky(int n)
        {
            Thread.Sleep(5);
            if (n % 10 == 0) GC.Collect();
            if (n % 4 == 3) throw new InvalidOperationException();
            sink++;
        }

        [MethodImpl(NoInlining)] static int Nap(int milliseconds) { Thread.Sleep(milliseconds); return milliseconds; }
        // NoInlining would forbid the tail calls of these two, so their callers are left unoptimized instead.
        [MethodImpl(NoOptimization)] static void CallForward(int n) { sink += Forward(2); }
        [MethodImpl(NoOptimization)] static void CallFiveExits(int n) { sink += FiveExits(n); }
        [MethodImpl(NoOptimization)] static void CallCountdown(int n) { sink += Countdown(3); }
        static int Forward(int milliseconds) => Nap(milliseconds);
        static int Countdown(int n) => n == 0 ? 0 : Countdown(n - 1);

        static int FiveExits(int n)
        {
            if (n % 5 == 0) return Nap(2) + 1;
            if (n % 5 == 1) return Nap(2) * 3;
            if (n % 5 == 2) return Nap(2) ^ n;
            if (n % 5 == 3) return Nap(2);
            return Nap(2) - n;
        }

        [MethodImpl(NoInlining)]
        static int Recurse(int depth)
        {
            Thread.Sleep(10);
            return depth == 1 ? 0 : Recurse(depth - 1) * 3 + Nap(0);
        }

        [MethodImpl(NoInlining)] static void Order(int quantity, string sku) { sink += quantity; }
        [MethodImpl(NoInlining)] static void Widths(sbyte a, byte b, short c, ushort d, uint e, long f, ulong g, bool h) { }
        [MethodImpl(NoInlining)] static void Kinds(char letter, Colour colour, Rights rights, DayOfWeek day, int[] items, object thing) { }
        [MethodImpl(NoInlining)] static void Refused(double ratio, Pair pair, out int slot) { slot = 0; }

        static readonly string[] skus = { "A-17", "Größe-計算-😀", "\u001b[2J\n", null, "null", new string('x', 300) };
        static readonly object[] things = { new Dog(), new List<int>(), "text", null };
        static IShape shape = new Square();
        static Animal animal = new Dog();
        static Action<int> handler = Handler;
        static object version = new Version(1, 2);
        static Cart cart = new Cart();

        static void OnNewThread(int n)
        {
            var thread = new Thread(() => { Plain(n); sink++; });
            thread.Start();
            thread.Join();
        }

        // Each of them counts something after its call, so that the call is no tail call.
        static readonly Dictionary<string, Action<int>> calls = new Dictionary<string, Action<int>>
        {
            ["static"] = n => CallPlain(n),
            ["twin"] = n => { Twin(n); sink++; },
            ["other"] = n => { Other(n); sink++; },
            ["ready"] = n => CallFramework(),
            ["cheap"] = n => sink += version.GetHashCode(),
            ["native"] = n => sink += getpagesize(),
            ["virtual"] = n => sink += animal.Speak(n),
            ["interface"] = n => sink += shape.Area(n),
            ["generic"] = n => sink += n % 2 == 0 ? Echo(-7, 3) : Echo("text", 5).Length,
            ["delegate"] = n => { handler(n); sink++; },
            ["thread"] = OnNewThread,
            ["overloads"] = n => { Over(n); if (n % 2 == 0) Over("text"); sink++; },
            ["tiny"] = n => { UsesTiny(n); sink++; },
            ["countdown"] = CallCountdown,
            ["many"] = n => { Many1(); Many2(); Many3(); Many4(); Many5(); sink++; },
            ["looping"] = n => { Looping(200000); sink++; },
            ["flaky"] = n => { try { Flaky(n); } catch (InvalidOperationException) { } },
            ["five"] = CallFiveExits,
            ["forward"] = CallForward,
            ["recurse"] = n => sink += Recurse(4),
            ["sometimes"] = n => sink += Nap(n % 10 == 9 ? 400 : 0),
            ["order"] = n => { Order(n % 3 == 0 ? -5 : n % 3 * 100, skus[n % skus.Length]); sink++; },
            ["widths"] = n => Widths(-128, 255, -32768, 65535, uint.MaxValue, long.MinValue, ulong.MaxValue, n % 2 == 0),
            ["kinds"] = n => Kinds('é', n % 2 == 0 ? Colour.Blue : (Colour)7, Rights.Read | Rights.Run, DayOfWeek.Friday, new int[n % 2 * 3], things[n % 4]),
            ["crowded"] = n => sink += cart.Crowded(new Pair(), 1.5, new Mixed(), new Wide(), 3, -42, "end").A,
            ["box"] = n => { Box<string>.Put("item", 7); Box<long>.Put(-9, 8); sink++; },
            ["boxasync"] = n => { new Box<string>().PutAsync("item", 7).Wait(); new Box<short>().PutAsync(-9, 8).Wait(); },
            ["async"] = n => CallAsync(n),
        };

        [MethodImpl(NoInlining)] static void CallPlain(int n) { Plain(n); sink++; }
        [MethodImpl(NoInlining)] static void CallAsync(int n) { sink += cart.AddAsync(9, skus[n % 2], new Pair(), -n % 2, Colour.Green, 0).Result; }
        // It is precompiled, and its catch block keeps it from being inlined.
        [MethodImpl(NoInlining)] static void CallFramework() { sink += Convert.ToInt32(System.IO.Directory.Exists("/")); }

        static void Paced(Action<int> call, int count, int milliseconds)
        {
            var clock = Stopwatch.StartNew();
            for (int n = 0; n < count; n++)
            {
                call(n);
                if (clock.ElapsedMilliseconds <= n * milliseconds) Thread.Sleep(milliseconds);
            }
        }

        static void OnThreads(int threads, Action work)
        {
            var all = new List<Thread>();
            for (int i = 0; i < threads; i++) all.Add(new Thread(() => work()));
            all.ForEach(thread => thread.Start());
            all.ForEach(thread => thread.Join());
        }

        static readonly SemaphoreSlim go = new SemaphoreSlim(0), gone = new SemaphoreSlim(0);
        static volatile bool growing, delegating;
        static Thread grower;
        static int parked;

        // Upon release each parked thread makes one call, or has a child of its own make it.
        static void Park()
        {
            StartSmall(() => { go.Wait(); if (delegating) StartSmall(CallOnce); else CallOnce(); });
            parked++;
        }

        static void CallOnce() { Plain(1); gone.Release(); }

        static void StartSmall(Action work) =>
            new Thread(() => { work(); Thread.Sleep(Timeout.Infinite); }, 128 << 10) { IsBackground = true }.Start();

        // Each thread starts the next, so that events are inherited from threads that were new themselves.
        static void Breed() => StartSmall(() => { Thread.Sleep(1); if (growing) Breed(); });

        static long Hot(int milliseconds)
        {
            long count = 0;
            for (var clock = Stopwatch.StartNew(); clock.ElapsedMilliseconds < milliseconds; count += 100)
                for (int i = 0; i < 100; i++) Plain(i);
            return count;
        }

        [DllImport("libc")] static extern int getpagesize();
        [DllImport("libc")] static extern int execv(string path, string[] arguments);

        static object Obey(string[] words)
        {
            int number = int.Parse(words[1]);
            switch (words[0])
            {
                case "park": for (int i = 0; i < number; i++) Park(); break;
                case "grow":
                    growing = true;
                    (grower = new Thread(() => { while (growing && parked < number) { Park(); Thread.Sleep(1); } })).Start();
                    break;
                case "breed": growing = true; Breed(); break;
                case "delegate": delegating = true; break;
                case "release":
                    growing = false;
                    grower?.Join();
                    go.Release(parked);
                    for (int i = 0; i < parked; i++) gone.Wait();
                    return parked;
                case "collect": StartSmall(() => { for (;; Thread.Sleep(number)) GC.Collect(0); }); break;
                case "hot": return Hot(number);
                case "child": Process.Start("/bin/true").WaitForExit(); break;
                case "exec": Console.WriteLine("done"); execv("/bin/cat", new[] { "cat", null }); break;
                case "exit": Console.WriteLine("done"); Environment.Exit(number); break;
                default:
                    Action<int> call = null;
                    foreach (string word in words[0].Split('+')) call += calls[word];
                    Action work = () => { for (int n = 0; n < number; n++) call(n); };
                    if (words.Length == 2) work();
                    else if (words[2] == "paced") Paced(call, number, words.Length > 3 ? int.Parse(words[3]) : 1);
                    else OnThreads(int.Parse(words[2]), work);
                    break;
            }
            return "done";
        }

        static void Main()
        {
            Console.WriteLine("ready");
            for (string order; (order = Console.ReadLine()) != null;) Console.WriteLine(Obey(order.Split(' ')));
        }
    }
}
