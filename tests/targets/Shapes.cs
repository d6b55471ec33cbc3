// Stacks that a frame-pointer walk gets wrong. Each order is a line: a word and how many milliseconds to keep at it.
using System;
using System.Diagnostics;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

namespace Demo
{
    interface IShape { long Area(long x); }
    class Square : IShape { [MethodImpl(MethodImplOptions.NoInlining)] public long Area(long x) => x * x; }
    class Line : IShape { [MethodImpl(MethodImplOptions.NoInlining)] public long Area(long x) => x; }
    class Dot : IShape { [MethodImpl(MethodImplOptions.NoInlining)] public long Area(long x) => 1; }

    static unsafe class Shapes
    {
        const MethodImplOptions Apart = MethodImplOptions.NoInlining;
        static long sink = 1;

        [MethodImpl(Apart)] static long Leaf(long x) => (x * 31 + 7) / (x % 5 + 6) + x / (x % 3 + 4);
        [MethodImpl(Apart)] static long Middle(long x) => Leaf(x) + 1; // it has a call, and still no frame

        [MethodImpl(Apart)]
        static void Frameless()
        {
            for (int i = 0; i < 500; i++) sink = Middle(sink & 0xffff);
        }

        static readonly IShape[] shapes = { new Square(), new Line(), new Dot() };

        [MethodImpl(Apart)]
        static void Dispatch()
        {
            for (int i = 0; i < 500; i++) sink += shapes[i % 3].Area(i);
        }

        class Holder { public IShape Shape; }
        static readonly Holder holder = new Holder();

        [MethodImpl(Apart)]
        static void Store()
        {
            for (int i = 0; i < 500; i++) holder.Shape = shapes[i & 1];
        }

        // One long call, which the runtime replaces on the stack.
        [MethodImpl(Apart)]
        static void Replaced(int milliseconds)
        {
            var clock = Stopwatch.StartNew();
            for (long i = 0; (i & 0xfffff) != 0 || clock.ElapsedMilliseconds < milliseconds; i++) sink += i;
        }

        [MethodImpl(Apart)] static void Throw() { throw new InvalidOperationException(); }

        [MethodImpl(Apart)]
        static void Catch()
        {
            try { Throw(); }
            catch (InvalidOperationException) { for (int i = 0; i < 20; i++) Frameless(); }
        }

        delegate int Comparison(int* left, int* right);
        delegate long Callback(long x);

        [DllImport("libc")] static extern IntPtr memmove(byte[] to, byte[] from, long size);
        [DllImport("libc")] static extern IntPtr malloc(long size);
        [DllImport("libc")] static extern void free(IntPtr memory);
        [DllImport("libc")] static extern long getrandom(byte[] into, long size, int flags);
        [DllImport("libc")] static extern void qsort(int[] items, long count, long size, Comparison compare);
        [DllImport("frameless")] static extern long outer(Callback callback);

        static readonly byte[] here = new byte[1 << 20], there = new byte[1 << 20];
        static readonly Comparison comparison = Compare;
        static readonly Callback callback = CalledBack;

        [MethodImpl(Apart)] static void Move() { memmove(here, there, here.Length); sink++; }
        [MethodImpl(Apart)] static void Allocate() { for (int i = 0; i < 500; i++) free(malloc(2000 + i)); }
        [MethodImpl(Apart)] static void Ask() { sink += getrandom(here, 1 << 16, 0); }
        [MethodImpl(Apart)] static void Sort() { qsort(new int[200], 200, 4, comparison); sink++; }
        [MethodImpl(Apart)] static int Compare(int* left, int* right) { Frameless(); return *left - *right; }
        [MethodImpl(Apart)] static void CallLibrary() { sink += outer(callback); }
        [MethodImpl(Apart)] static long CalledBack(long x) { Frameless(); return x + 1; }

        [MethodImpl(Apart)]
        static void Repeat(int milliseconds, Action work)
        {
            var clock = Stopwatch.StartNew();
            while (clock.ElapsedMilliseconds < milliseconds) work();
        }

        [MethodImpl(Apart)]
        static void Obey(string word, int milliseconds)
        {
            switch (word)
            {
                case "frameless": Repeat(milliseconds, Frameless); break;
                case "dispatch": Repeat(milliseconds, Dispatch); break;
                case "store": Repeat(milliseconds, Store); break;
                case "replaced": Replaced(milliseconds); break;
                case "catch": Repeat(milliseconds, Catch); break;
                case "memmove": Repeat(milliseconds, Move); break;
                case "malloc": Repeat(milliseconds, Allocate); break;
                case "syscall": Repeat(milliseconds, Ask); break;
                case "qsort": Repeat(milliseconds, Sort); break;
                case "library": Repeat(milliseconds, CallLibrary); break;
            }
            sink++;
        }

        static void Main()
        {
            Console.WriteLine("ready");
            for (string order; (order = Console.ReadLine()) != null;)
            {
                string[] words = order.Split(' ');
                Obey(words[0], int.Parse(words[1]));
                Console.WriteLine("done");
            }
        }
    }
}
