// A heap whose contents are known in advance. Each order is a line: a word and a number.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

namespace Demo
{
    class Order { public long Id; public byte[] Note = new byte[40]; }
    class Link { public Link Next; }
    class Handled { }
    class Attachment { }
    class Local { }
    class Garbage { }
    class Left { public class Twin { } }
    class Right { public class Twin { } }
    class Vertex { public Vertex A, B; }

    static class Hoard
    {
        static readonly List<Order> Cache = new List<Order>();
        static readonly Dictionary<Left.Twin, object> Index = new Dictionary<Left.Twin, object>();
        static readonly ConditionalWeakTable<Order, Attachment> Attached = new ConditionalWeakTable<Order, Attachment>();
        static Link Chain;
        static Vertex[] Web;

        static void Weave(int size)
        {
            var random = new Random(1);
            var all = new Vertex[size];
            for (int i = 0; i < size; i++) all[i] = new Vertex { A = i > 0 ? all[i - 1] : null };
            foreach (Vertex vertex in all) vertex.B = all[random.Next(size)];
            Web = new[] { all[size - 1] };
        }

        [MethodImpl(MethodImplOptions.NoInlining)]
        static long Spin(int milliseconds)
        {
            long value = 0;
            for (var clock = Stopwatch.StartNew(); clock.ElapsedMilliseconds < milliseconds;)
                for (int i = 0; i < 1000000; i++) value = value * 31 + i;
            return value;
        }

        static long Obey(string word, int number)
        {
            switch (word)
            {
                case "orders": while (number-- > 0) Cache.Add(new Order()); break;
                case "chain": while (number-- > 0) Chain = new Link { Next = Chain }; break;
                case "web": Weave(number); break;
                case "garbage": while (number-- > 0) GC.KeepAlive(new Garbage()); break;
                case "handle": GCHandle.Alloc(new Handled()); break;
                case "attach": Attached.Add(Cache[0], new Attachment()); break;
                case "twins": Index[new Left.Twin()] = new Right.Twin(); break;
                case "spin": return Spin(number);
                case "collections": return GC.CollectionCount(GC.MaxGeneration);
            }
            return Cache.Count;
        }

        static void Main()
        {
            var local = new Local();
            Console.WriteLine("ready");
            for (string order; (order = Console.ReadLine()) != null;)
            {
                string[] words = order.Split(' ');
                Console.WriteLine(Obey(words[0], words.Length > 1 ? int.Parse(words[1]) : 0));
            }
            GC.KeepAlive(local);
        }
    }
}
