// Leaks whose fields are known in advance. The one argument is the path of exact/Addon.cs's assembly, built with LEAKY.
using System;
using System.Collections.Concurrent;
using System.Collections.Generic;
using System.Runtime.CompilerServices;
using System.Runtime.Loader;
using System.Threading.Tasks;
using Microsoft.Extensions.DependencyInjection;

namespace Demo
{
    class Widget { public void Handle(object sender, EventArgs e) { } }
    class Inherited { }
    class Paired { }
    class Session { }
    class Boxed { }
    struct Segments { public Boxed Items; public long Length; }
    class Invoice { }
    class Cached { }
    class Base { public object Unused; public object FromBase { get; set; } = new Inherited(); }
    class Catalog { public readonly List<Cached> Entries = new() { new Cached() }; }

    // Its events have one type, and the nulls among them shift the others in the runtime's list of references.
    class Feed : Base
    {
        public event EventHandler Opened, Changed, Paused, Closed;
        public (long, Paired) Pair = (1, new Paired());
        public readonly ConcurrentDictionary<int, Session> Sessions = new() { [1] = new Session() };
    }

    class EventContext() : AssemblyLoadContext("event", true);
    class InstanceContext() : AssemblyLoadContext("instance", true);
    class LiveContext() : AssemblyLoadContext("live", true);
    class FreedContext() : AssemblyLoadContext("freed", true);

    static class Retainers
    {
        static readonly Feed Prices = new();
        static Segments Table = new() { Items = new Boxed(), Length = 1 };
        static readonly TaskCompletionSource Never = new();
        static readonly List<object> Plugins = new();
        static IServiceProvider Services;
        static AssemblyLoadContext Live, Remembered;
        static event EventHandler Tick;

        static async Task<int> BillAsync()
        {
            var invoice = new Invoice();
            await Never.Task;
            return invoice.GetHashCode();
        }

        [MethodImpl(MethodImplOptions.NoInlining)]
        static void Load(AssemblyLoadContext context, string path, Action<EventHandler> keep)
        {
            Type type = context.LoadFromAssemblyPath(path).GetType("Subscriber");
            keep(type.GetMethod("OnTick").CreateDelegate<EventHandler>(Activator.CreateInstance(type)));
            if (context != Live) context.Unload();
        }

        [MethodImpl(MethodImplOptions.NoInlining)]
        static void Plant(string addon)
        {
            for (int i = 0; i < 1009; i++) Prices.Changed += new Widget().Handle;
            for (int i = 0; i < 3; i++) Prices.Closed += new Widget().Handle;
            for (int i = 0; i < 7; i++) _ = BillAsync();
            Services = new ServiceCollection().AddSingleton<Catalog>().BuildServiceProvider();
            Services.GetService<Catalog>();
            Load(new EventContext(), addon, handler => Tick += handler);
            Load(Remembered = new InstanceContext(), addon, handler => Plugins.Add(handler.Target));
            Load(Live = new LiveContext(), addon, handler => { });
            Load(new FreedContext(), addon, handler => { });
        }

        static void Main(string[] arguments)
        {
            Plant(arguments[0]);
            for (int i = 0; i < 10; i++)
            {
                GC.Collect();
                GC.WaitForPendingFinalizers();
            }
            Console.WriteLine("ready");
            Console.ReadLine();
        }
    }
}
