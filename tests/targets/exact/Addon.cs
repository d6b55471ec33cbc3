// A plugin for Host.cs. With SECOND it is a later build, in which Score has another token.
using System.Runtime.CompilerServices;

public static class Addon
{
    static long sink;

#if SECOND
    public static void Added() { sink++; }
#endif

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Score(int id)
    {
        for (int i = 0; i < 100000; i++) sink = sink * 31 + i; // the hot line
    }
}

#if LEAKY
// Its own static holds it too, which must not be taken for what keeps it loaded.
public class Subscriber
{
    static Subscriber newest;
    public object Unused, Table = new long[1000];

    public Subscriber() { newest = this; }
    public void OnTick(object sender, System.EventArgs e) { }
}
#endif
