// Work whose profile is known in advance. Each order is a line: a word and a number.
using System;
using System.Diagnostics;
using System.Linq.Expressions;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

namespace Demo
{
    static class Busy
    {
        const MethodImplOptions Apart = MethodImplOptions.NoInlining;
        static long sink;

        [MethodImpl(Apart)]
        static long Spin(int rounds)
        {
            long value = sink;
            for (int i = 0; i < rounds; i++) value = value * 31 + i;
            return value;
        }

        [MethodImpl(Apart)] static void Heavy() { sink += Spin(300000); }
        [MethodImpl(Apart)] static void Light() { sink += Spin(100000); }
        [MethodImpl(Apart)] static void Größe計算() { sink += Spin(100000); }

        [MethodImpl(Apart)]
        static void Descend(int depth)
        {
            if (depth == 1) sink += Spin(1000000); else Descend(depth - 1);
            sink++;
        }

        [DllImport("libc")] static extern IntPtr mmap(IntPtr at, long size, int access, int flags, int file, long offset);
        [DllImport("libc")] static extern int madvise(IntPtr at, long size, int advice);

        [MethodImpl(Apart)]
        static unsafe void Touch(byte* memory, int pages)
        {
            for (long i = 0; i < pages; i++) memory[i * 4096] = 1;
        }

        static unsafe void Fault(int pages)
        {
            const int ReadWrite = 3, PrivateAnonymous = 0x22, NoHugePages = 15;
            IntPtr memory = mmap(IntPtr.Zero, pages * 4096L, ReadWrite, PrivateAnonymous, -1, 0);
            madvise(memory, pages * 4096L, NoHugePages);
            for (int done = 0; done < pages; done += 500) // short loops, so that none is replaced on the stack
                Touch((byte*)memory + done * 4096L, Math.Min(500, pages - done));
        }

        [DllImport("libc")] static extern unsafe int clock_gettime(int clock, long* time);

        static unsafe long ThreadCpuNanoseconds()
        {
            const int ThreadCpuClock = 3;
            long* time = stackalloc long[2];
            clock_gettime(ThreadCpuClock, time);
            return time[0] * 1000000000 + time[1];
        }

        // It counts CPU time, so a busy machine does not change its samples.
        [MethodImpl(Apart)]
        static void Burn(int milliseconds)
        {
            for (long end = ThreadCpuNanoseconds() + milliseconds * 1000000L; ThreadCpuNanoseconds() < end;) sink += Spin(20000);
        }

        static Action CompileTree()
        {
            Expression<Func<long>> tree = () => Spin(100000) + 1;
            Func<long> compiled = tree.Compile();
            return () => sink += compiled();
        }

        static void Repeat(int milliseconds, Action work)
        {
            var clock = Stopwatch.StartNew();
            while (clock.ElapsedMilliseconds < milliseconds) work();
        }

        static void Obey(string order)
        {
            string[] words = order.Split(' ');
            int number = words.Length > 1 ? int.Parse(words[1]) : 0;
            switch (words[0])
            {
                case "split": Repeat(number, () => { Heavy(); Light(); }); break;
                case "unicode": Repeat(number, Größe計算); break;
                case "tree": Repeat(number, CompileTree()); break;
                case "deep": Repeat(500, () => Descend(number)); break;
                case "burn": Burn(number); break;
                case "fault": Fault(number); break;
                case "exit": Environment.Exit(number); break;
            }
        }

        // Orders on the command line are obeyed in place of those on the standard input.
        static void Main(string[] orders)
        {
            foreach (string order in orders) Obey(order);
            if (orders.Length > 0) return;
            Console.WriteLine("ready");
            for (string order; (order = Console.ReadLine()) != null;)
            {
                Obey(order);
                Console.WriteLine("done");
            }
        }
    }
}
