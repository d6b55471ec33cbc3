// More methods than there are debug registers, and one that is called faster than a trap can be taken.
// Each order is a line: a word and a number. The answer is the number of calls.
using System;
using System.Diagnostics;
using System.Runtime.CompilerServices;
using System.Threading;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Demo
{
    static class Forty
    {
        static long sink;

        [MethodImpl(NoInlining)] public static void M0() => sink += 0; [MethodImpl(NoInlining)] public static void M1() => sink += 1;
        [MethodImpl(NoInlining)] public static void M2() => sink += 2; [MethodImpl(NoInlining)] public static void M3() => sink += 3;
        [MethodImpl(NoInlining)] public static void M4() => sink += 4; [MethodImpl(NoInlining)] public static void M5() => sink += 5;
        [MethodImpl(NoInlining)] public static void M6() => sink += 6; [MethodImpl(NoInlining)] public static void M7() => sink += 7;
        [MethodImpl(NoInlining)] public static void M8() => sink += 8; [MethodImpl(NoInlining)] public static void M9() => sink += 9;
        [MethodImpl(NoInlining)] public static void M10() => sink += 10; [MethodImpl(NoInlining)] public static void M11() => sink += 11;
        [MethodImpl(NoInlining)] public static void M12() => sink += 12; [MethodImpl(NoInlining)] public static void M13() => sink += 13;
        [MethodImpl(NoInlining)] public static void M14() => sink += 14; [MethodImpl(NoInlining)] public static void M15() => sink += 15;
        [MethodImpl(NoInlining)] public static void M16() => sink += 16; [MethodImpl(NoInlining)] public static void M17() => sink += 17;
        [MethodImpl(NoInlining)] public static void M18() => sink += 18; [MethodImpl(NoInlining)] public static void M19() => sink += 19;
        [MethodImpl(NoInlining)] public static void M20() => sink += 20; [MethodImpl(NoInlining)] public static void M21() => sink += 21;
        [MethodImpl(NoInlining)] public static void M22() => sink += 22; [MethodImpl(NoInlining)] public static void M23() => sink += 23;
        [MethodImpl(NoInlining)] public static void M24() => sink += 24; [MethodImpl(NoInlining)] public static void M25() => sink += 25;
        [MethodImpl(NoInlining)] public static void M26() => sink += 26; [MethodImpl(NoInlining)] public static void M27() => sink += 27;
        [MethodImpl(NoInlining)] public static void M28() => sink += 28; [MethodImpl(NoInlining)] public static void M29() => sink += 29;
        [MethodImpl(NoInlining)] public static void M30() => sink += 30; [MethodImpl(NoInlining)] public static void M31() => sink += 31;
        [MethodImpl(NoInlining)] public static void M32() => sink += 32; [MethodImpl(NoInlining)] public static void M33() => sink += 33;
        [MethodImpl(NoInlining)] public static void M34() => sink += 34; [MethodImpl(NoInlining)] public static void M35() => sink += 35;
        [MethodImpl(NoInlining)] public static void M36() => sink += 36; [MethodImpl(NoInlining)] public static void M37() => sink += 37;
        [MethodImpl(NoInlining)] public static void M38() => sink += 38; [MethodImpl(NoInlining)] public static void M39() => sink += 39;
        [MethodImpl(NoInlining)] public static void Rare() => sink--;

        public static void CallAll()
        {
            M0(); M1(); M2(); M3(); M4(); M5(); M6(); M7(); M8(); M9();
            M10(); M11(); M12(); M13(); M14(); M15(); M16(); M17(); M18(); M19();
            M20(); M21(); M22(); M23(); M24(); M25(); M26(); M27(); M28(); M29();
            M30(); M31(); M32(); M33(); M34(); M35(); M36(); M37(); M38(); M39();
        }
    }

    static class Rates
    {
        static ulong state = 1;
        static int rounds = 400;

        [MethodImpl(NoInlining)]
        static void Step(int rounds)
        {
            ulong x = state;
            for (int i = 0; i < rounds; i++) x = x * 6364136223846793005 + (x >> 29);
            state = x;
        }

        // Each of the forty, once a millisecond.
        static long Evenly(int count)
        {
            var clock = Stopwatch.StartNew();
            for (int n = 0; n < count; n++)
            {
                Forty.CallAll();
                if (clock.ElapsedMilliseconds <= n) Thread.Sleep(1);
            }
            return count;
        }

        [MethodImpl(NoInlining)]
        static void Spurt(int calls) { for (int i = 0; i < calls; i++) Step(rounds); }

        static long Repeat(int milliseconds, int calls, Action between)
        {
            long count = 0;
            for (var clock = Stopwatch.StartNew(); clock.ElapsedMilliseconds < milliseconds; count += calls)
            {
                Spurt(calls);
                between();
            }
            return count;
        }

        // Makes a call of Step take this long.
        static long Tune(int nanoseconds)
        {
            double least = double.MaxValue;
            for (int i = 0; i < 50; i++)
            {
                var clock = Stopwatch.StartNew();
                Spurt(200);
                least = Math.Min(least, clock.Elapsed.TotalMilliseconds * 1e6 / 200);
            }
            return rounds = Math.Max(1, (int)(rounds * nanoseconds / least));
        }

        static long Obey(string word, int number)
        {
            switch (word)
            {
                case "evenly": return Evenly(number);
                case "rare": Forty.Rare(); return 1;
                case "tune": return Tune(number);
                case "steady": return Repeat(number, 1000, () => { });
                case "spurts": return Repeat(number, 1000, () => Thread.Sleep(4));
                case "brief": return Repeat(number, 50, () => Thread.SpinWait(8000));
                default: return Repeat(number, 1000, () => Thread.SpinWait(60000));
            }
        }

        static void Main()
        {
            Console.WriteLine("ready");
            for (string line; (line = Console.ReadLine()) != null;)
                Console.WriteLine(Obey(line.Split(' ')[0], int.Parse(line.Split(' ')[1])));
        }
    }
}
