// A target for bad days and large sizes. Each order is a line: a word and a number.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Linq;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;

namespace Demo
{
    static unsafe class Stress
    {
        const MethodImplOptions Apart = MethodImplOptions.NoInlining;
        static readonly List<Func<int, int>> kept = new List<Func<int, int>>();
        static long sink, rounds, wrong;

        [MethodImpl(Apart)] static int Counted(int x) => x + 1;

        [MethodImpl(Apart)]
        static void Work(int calls)
        {
            for (int i = 0; i < calls; i++) sink += Counted(i);
        }

        [MethodImpl(Apart)]
        static void Spin(int milliseconds)
        {
            var clock = Stopwatch.StartNew();
            while (clock.ElapsedMilliseconds < milliseconds) sink++;
        }

        [MethodImpl(Apart)]
        static long Sum(int[] numbers)
        {
            if (numbers.Length % 7 == 0) throw new InvalidOperationException();
            return numbers.Sum(x => (long)x);
        }

        // Exceptions and collections, with a result that is checked each time.
        static void Load()
        {
            for (int n = 1; ; n = n % 500 + 1)
            {
                long expected = n % 7 == 0 ? -1 : n * (n - 1L) / 2, sum;
                try { sum = Sum(Enumerable.Range(0, n).ToArray()); }
                catch (InvalidOperationException) { sum = -1; }
                if (sum != expected) Interlocked.Increment(ref wrong);
                if (Interlocked.Increment(ref rounds) % 200 == 0) GC.Collect();
                if (n % 5 == 0) Thread.Sleep(1);
            }
        }

        static void Start(ThreadStart body) => new Thread(body, 256 << 10) { IsBackground = true }.Start();

        static void Doze()
        {
            while (true) { Thread.Sleep(1000); Work(1); }
        }

        static void Emit(int count)
        {
            for (int i = 0; i < count; i++)
            {
                var method = new DynamicMethod("Made" + kept.Count, typeof(int), new[] { typeof(int) }, typeof(Stress));
                ILGenerator code = method.GetILGenerator();
                code.Emit(OpCodes.Ldarg_0);
                code.Emit(OpCodes.Ret);
                kept.Add((Func<int, int>)method.CreateDelegate(typeof(Func<int, int>)));
            }
        }

        // Each bit of the path picks a method, so each path is a stack of its own, and ends in one page fault.
        [MethodImpl(Apart)] static void Left(int path, byte* page) { Branch(path, page); sink++; }
        [MethodImpl(Apart)] static void Right(int path, byte* page) { Branch(path, page); sink++; }

        [MethodImpl(Apart)]
        static void Branch(int path, byte* page)
        {
            if (path == 1) *page = 1; else if (path % 2 == 0) Left(path / 2, page); else Right(path / 2, page);
            sink++;
        }

        [DllImport("libc")] static extern byte* mmap(IntPtr at, long size, int access, int flags, int file, long offset);
        [DllImport("libc")] static extern int madvise(byte* at, long size, int advice);
        [DllImport("libc")] static extern int execv(string path, string[] arguments);

        static void MakeStacks(int count)
        {
            const int ReadWrite = 3, PrivateAnonymous = 0x22, DontNeed = 4;
            byte* page = mmap(IntPtr.Zero, 4096, ReadWrite, PrivateAnonymous, -1, 0);
            for (int i = 0; i < count; i++)
            {
                Branch(1 << 20 | i, page);
                madvise(page, 4096, DontNeed);
                if (i % 20 == 0) Thread.Sleep(1);
            }
        }

        static void Exec()
        {
            string[] words = System.IO.File.ReadAllText("/proc/self/cmdline").TrimEnd('\0').Split('\0');
            execv(words[0], words.Append(null).ToArray());
        }

        static string Obey(string word, int number)
        {
            switch (word)
            {
                case "work": Work(number); break;
                case "spin": Spin(number); break;
                case "load": for (int i = 0; i < number; i++) Start(Load); break;
                case "threads": for (int i = 0; i < number; i++) Start(Doze); break;
                case "emit": Emit(number); break;
                case "stacks": MakeStacks(number); break;
                case "fork": for (int i = 0; i < number; i++) Process.Start("/bin/true").WaitForExit(); break;
                case "exec": Exec(); break;
                case "health": return $"{Interlocked.Read(ref rounds)} {Interlocked.Read(ref wrong)}";
                case "time":
                    var clock = Stopwatch.StartNew();
                    Work(number);
                    return clock.Elapsed.Ticks.ToString();
            }
            return "done";
        }

        static void Main()
        {
            Work(1);
            Console.WriteLine("ready");
            for (string order; (order = Console.ReadLine()) != null;)
            {
                string[] words = order.Split(' ');
                Console.WriteLine(Obey(words[0], words.Length > 1 ? int.Parse(words[1]) : 0));
            }
        }
    }
}
