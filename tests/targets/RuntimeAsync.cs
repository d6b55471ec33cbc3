// Async methods that the runtime itself suspends, as .NET 11 has them. .NET 10 needs DOTNET_RuntimeAsync=1.
using System;
using System.Runtime.CompilerServices;
using System.Threading.Tasks;

namespace Demo
{
    public static class RuntimeAsync
    {
        static readonly TaskCompletionSource Never = new();

        // The runtime gives it a second body with the same token, through which the methods below call it.
        [MethodImpl(MethodImplOptions.NoInlining)]
        static Task Fetch() => Task.CompletedTask;

        [MethodImpl(MethodImplOptions.NoInlining)]
        static void Count() { }

        static async Task Stuck() => await Never.Task;

        static async Task Call(int count)
        {
            for (int i = 0; i < count; i++)
            {
                await Task.Yield();
                await Fetch();
                Count();
            }
        }

        public static void Main()
        {
            _ = Stuck();
            Call(1).Wait();
            Console.WriteLine("ready");
            while (Console.ReadLine() is string count)
            {
                Call(int.Parse(count)).Wait();
                Console.WriteLine("done");
            }
        }
    }
}
