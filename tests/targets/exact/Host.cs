// A plugin host. Each order is answered with "done".
//   file PATH, bytes PATH, collectible PATH   loads Addon.cs's assembly once more
//   score N                                   calls the newest Addon.Score N times
//   unload                                    unloads the newest collectible context
//   converter PATH                            loads a copy of the precompiled System.ComponentModel.TypeConverter.dll
//   convert N                                 calls the newest copy's BaseNumberConverter.ConvertFrom N times
// Orders that are joined by ";" follow each other at once. Compiled for .NET 8, since 2.1 cannot unload.
using System;
using System.IO;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.Loader;

static class Host
{
    static Action<int> score;
    static Assembly converters;
    static AssemblyLoadContext collectible;

    static void Use(Assembly addon) => score = addon.GetType("Addon").GetMethod("Score").CreateDelegate<Action<int>>();

    static void Convert(int times)
    {
        Type type = converters.GetType("System.ComponentModel.Int32Converter");
        MethodInfo convert = type.GetMethod("ConvertFromInvariantString", new[] { typeof(string) });
        object converter = Activator.CreateInstance(type);
        for (int i = 0; i < times; i++) convert.Invoke(converter, new object[] { "1" });
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static WeakReference LetGo()
    {
        var context = new WeakReference(collectible, trackResurrection: true);
        collectible.Unload();
        (collectible, score) = (null, null);
        return context;
    }

    static void Unload()
    {
        WeakReference context = LetGo();
        for (int more = 3; more > 0; more -= context.IsAlive ? 0 : 1)
        {
            GC.Collect();
            GC.WaitForPendingFinalizers();
        }
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Obey(string verb, string what)
    {
        switch (verb)
        {
            case "file": Use(new AssemblyLoadContext("addon").LoadFromAssemblyPath(what)); break;
            case "bytes": Use(Assembly.Load(File.ReadAllBytes(what), File.ReadAllBytes(Path.ChangeExtension(what, "pdb")))); break;
            case "collectible": Use((collectible = new AssemblyLoadContext("addon", true)).LoadFromAssemblyPath(what)); break;
            case "score": for (int i = int.Parse(what); i > 0; i--) score(7); break;
            case "converter": converters = new AssemblyLoadContext("converters").LoadFromAssemblyPath(what); break;
            case "convert": Convert(int.Parse(what)); break;
        }
    }

    static void Main()
    {
        Console.WriteLine("ready");
        for (string line; (line = Console.ReadLine()) != null && line != "exit"; Console.WriteLine("done"))
        {
            foreach (string order in line.Split(';'))
            {
                if (order == "unload") Unload();
                else Obey(order.Split(' ', 2)[0], order.Split(' ', 2)[1]);
            }
        }
    }
}
