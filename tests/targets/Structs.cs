// Methods whose `x` comes after a struct, or beside one as the result. Each order calls them all.
using System;
using System.Runtime.CompilerServices;

namespace Demo
{
    struct Move { public int Piece; public (int, int) To; public int Cost; }
    struct Empty { }
    struct HasEmpty { public Empty Nothing; public double Weight; }

    static class Structs
    {
        [MethodImpl(MethodImplOptions.NoInlining)] static int Play(Move move, int x) => x;
        [MethodImpl(MethodImplOptions.NoInlining)] static Move Best(int x) => default;
        [MethodImpl(MethodImplOptions.NoInlining)] static int Colour((int, int, int)? rgb, int x) => x;
        [MethodImpl(MethodImplOptions.NoInlining)] static int WithEmpty(HasEmpty first, int x) => x;

        static void CallAll()
        {
            Play(new Move { Piece = 1, To = (2, 3), Cost = 4 }, 77);
            Best(77);
            Colour((1, 2, 3), 77);
            WithEmpty(default, 77);
            decimal.Round(1.5m, 7, MidpointRounding.AwayFromZero); // precompiled
        }

        static void Main()
        {
            Console.WriteLine("ready");
            for (; Console.ReadLine() != null; Console.WriteLine("done"))
                CallAll();
        }
    }
}
