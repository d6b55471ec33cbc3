// A fixed amount of work, as a build's benchmark has. The argument is the percentage of its usual work that Price does.
using System.Runtime.CompilerServices;

namespace Demo
{
    static class Checkout
    {
        const MethodImplOptions Apart = MethodImplOptions.NoInlining;
        static long sink;

        [MethodImpl(Apart)]
        static long Hash(int rounds)
        {
            long value = sink;
            for (int i = 0; i < rounds; i++) value = value * 31 + i;
            return value;
        }

        [MethodImpl(Apart)] static void Price(int percent) { sink += Hash(3000 * percent); }
        [MethodImpl(Apart)] static void Pack() { sink += Hash(100000); }

        static void Main(string[] arguments)
        {
            int percent = int.Parse(arguments[0]);
            for (int order = 0; order < 5000; order++)
            {
                Price(percent);
                Pack();
            }
        }
    }
}
