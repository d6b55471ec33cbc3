// A service whose ids live in fields. Each order is a line: a word and a number.
using System;
using System.Collections.Generic;
using System.Collections.Immutable;
using System.Runtime.CompilerServices;
using System.Threading;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Demo
{
    class Message { public string TenantId { get; set; } }
    class Request : Message
    {
        public Customer Customer { get; set; }
        public Coupon Coupon;
        public IComparable Key = 1;
        public virtual int Priority { get; set; }
        public string Label => TenantId + "!";
    }
    class Customer { public string Name; }
    class Coupon { public int Percent; }
    record struct OrderId(Guid Value);

    class Order
    {
        public OrderId Id;
        public decimal Total;
        public double Weight;
        public float Ratio;
        public DateTime Placed;
        public DateTimeOffset Due;
        public TimeSpan Timeout;
        public int? Shelf;
        public string Text;
    }

    class Basket
    {
        public List<string> List = new() { "a", "b", "c" };
        public Dictionary<string, int> Map = new() { ["a"] = 1, ["b"] = 2, ["c"] = 3 };
        public HashSet<long> Set = new() { 1, 2, 3, 4, 5 };
        public Queue<Guid> Queue = new(new Guid[6]);
        public Stack<int> Stack = new(new int[7]);
        public ImmutableArray<int> Frozen = ImmutableArray.Create(new int[8]);
        public LinkedList<int> Linked = new(new int[1]);
        public IReadOnlyCollection<string> Any;
        public IDictionary<string, int> Index => Hidden;
        IDictionary<string, int> Hidden;
        public System.Collections.ObjectModel.ReadOnlyCollection<long> View = new List<long> { 1, 2 }.AsReadOnly();

        public Basket(int n)
        {
            Map.Remove("b");
            Set.Remove(1);
            Hidden = Map;
            Any = new IReadOnlyCollection<string>[] { List, new string[9], new HashSet<string> { "a" }, null, Map.Keys }[n % 5];
        }
    }

    class Service
    {
        int count;
        readonly string _name = "<b>\u001b[2J\n";

        [MethodImpl(NoInlining)]
        public int Handle(Request request)
        {
            Thread.Sleep(request.TenantId == "t-13" ? 30 : 1);
            return ++count % 2;
        }

        [MethodImpl(NoInlining)] public void Look(Request request) { count++; }
        [MethodImpl(NoInlining)] public void Place(Order order, int n) { }
        [MethodImpl(NoInlining)] public void Fill(Basket basket) { }

        [MethodImpl(NoInlining)]
        public Customer Find(int n)
        {
            if (n % 4 == 3) throw new KeyNotFoundException();
            return Tenants.customers[n % 4];
        }
    }

    static class Tenants
    {
        public static readonly Customer[] customers = { new() { Name = "Ada" }, new() { Name = "Bob" }, null };
        static readonly Service service = new();
        static readonly Request fixedRequest = NewRequest(0);

        static Request NewRequest(int n) => new() { TenantId = "t-" + n % 20, Customer = customers[n % 3] };
        [MethodImpl(NoInlining)] static void LookWithCoupon() => service.Look(new() { Coupon = new() { Percent = 15 } });

        // Each member rises with n, which is from 0 to 9.
        static Order NewOrder(int n) => new()
        {
            Id = new(new Guid(n, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11)),
            Total = new[] { decimal.MinValue, -2.5m, -2.49m, -0.00m, 1e-28m, 2.4999m, 2.5m, 2.500m, 3m, decimal.MaxValue }[n],
            Weight = new[] { double.NegativeInfinity, -2.5, -1e-300, -0.0, 0.0, 0.1, 2.5, 1e300, double.PositiveInfinity, double.NaN }[n],
            Ratio = n / 10f,
            Placed = new DateTime(2025, 1, 1 + n, 0, 0, 0, n % 2 == 0 ? DateTimeKind.Utc : DateTimeKind.Local),
            Due = new DateTimeOffset(2025, 1, 1, 12, 0, 0, TimeSpan.FromHours(4.0 - n)),
            Timeout = TimeSpan.FromMilliseconds(100.0 * (n - 2)),
            Shelf = n < 3 ? null : n,
            Text = new[] { null, "", "/api", "/api/cart", "/apI", "x/api", "aab-计算", "aaab", new string('x', 300) + "cart", new string('x', 600) }[n],
        };

        static void Obey(string word, int n)
        {
            switch (word)
            {
                case "handle": service.Handle(NewRequest(n)); break;
                case "look": if (n % 50 == 0) GC.Collect(); service.Look(NewRequest(n)); break;
                case "quick": service.Look(fixedRequest); break;
                case "coupon": LookWithCoupon(); break;
                case "place": service.Place(NewOrder(n % 10), n % 10); break;
                case "fill": service.Fill(new Basket(n)); break;
                case "find": try { service.Find(n); } catch (KeyNotFoundException) { } break;
            }
        }

        static void Main()
        {
            Console.WriteLine("ready");
            for (string line; (line = Console.ReadLine()) != null; Console.WriteLine("done"))
            {
                string[] words = line.Split(' ');
                for (int n = 0, count = int.Parse(words[1]); n < count; n++) Obey(words[0], n);
            }
        }
    }
}
