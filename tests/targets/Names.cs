// .NET 8.0.4 drops the last letter of a name that ends at the edge of a buffer when it writes its perf map.
// So the lengths of the assembly's, the class's and the method's names matter.
using System;
using System.Runtime.CompilerServices;

static class Names
{
    static int sink;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void RecalculateShippingCharges(int steps)
    {
        while (steps-- > 0) sink += steps;
    }

    static void Main()
    {
        RecalculateShippingCharges(0);
        Console.WriteLine("ready");
        for (string order; (order = Console.ReadLine()) != null; Console.WriteLine("done"))
            for (int i = 0; i < 20; i++) RecalculateShippingCharges(int.Parse(order));
    }
}
