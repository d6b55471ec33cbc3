// One source, built three times: an entry assembly, which calls a project, which calls a package.
// The project's name is that of a well-known library, and the package's is nobody's.
using System;
using System.Runtime.CompilerServices;

#if PACKAGE
namespace Scripting
{
    public class Engine
    {
        public byte[] Script = new byte[1 << 20];
        public static volatile int Sink;
        [MethodImpl(MethodImplOptions.NoInlining)] public static void Run() { for (;;) Sink++; }
    }
}
#elif PROJECT
namespace Azure.Compiler
{
    public class Emitter
    {
        public Scripting.Engine Engine = new Scripting.Engine();
        [MethodImpl(MethodImplOptions.NoInlining)] public static void Emit() { Scripting.Engine.Run(); Scripting.Engine.Sink++; }
    }
}
#else
static class Program
{
    public static object Kept;

    static void Main()
    {
        Kept = new Azure.Compiler.Emitter();
        Console.WriteLine("ready");
        Azure.Compiler.Emitter.Emit();
        Scripting.Engine.Sink++;
    }
}
#endif
