// An assembly that Brief.cs loads only after it has done its own work.
using System.Runtime.CompilerServices;

namespace Demo
{
    public static class Library
    {
        [MethodImpl(MethodImplOptions.NoInlining)] public static int Score(int n) => n % 2;
    }
}
