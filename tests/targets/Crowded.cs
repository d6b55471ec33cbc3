// Stands in for a large service. `Crowded FRAMEWORK TOTAL` compiles up to FRAMEWORK of the framework's own methods, and
// then instantiations of its own until there are TOTAL. A thread then compiles a method every 10 ms, and times itself.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.IO;
using System.Linq;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Threading;

namespace Demo
{
    struct Left<T> { }
    struct Right<T> { }

    static class Filler<T>
    {
        static int A(int x) => x + 1;
        static int B(int x) => x + 2;
        static int C(int x) => x + 3;
        static int D(int x) => x + 4;
        static int E(int x) => x + 5;
    }

    static class Crowded
    {
        const BindingFlags All = BindingFlags.DeclaredOnly | BindingFlags.Public | BindingFlags.NonPublic
            | BindingFlags.Static | BindingFlags.Instance;

        static int compiled, sink;
        static double worstWait, worstBlocked; // in ms; the second leaves out the time spent on or waiting for a CPU

        static void Compile(Type type, int most)
        {
            if (type.ContainsGenericParameters || type.IsSubclassOf(typeof(Delegate))) return;
            foreach (MethodInfo method in type.GetMethods(All))
            {
                if (compiled >= most || method.ContainsGenericParameters || method.GetMethodBody() == null) continue;
                RuntimeTypeHandle[] arguments = type.GenericTypeArguments.Select(each => each.TypeHandle).ToArray();
                RuntimeHelpers.PrepareMethod(method.MethodHandle, arguments);
                compiled++;
            }
        }

        static void CompileFramework(int most)
        {
            string folder = Path.GetDirectoryName(typeof(object).Assembly.Location);
            foreach (string file in Directory.GetFiles(folder, "System.*.dll").OrderBy(file => file))
            {
                if (compiled >= most || file.Contains("CoreLib") || file.Contains("Native")) continue;
                foreach (Type type in Assembly.Load(Path.GetFileNameWithoutExtension(file)).GetTypes())
                {
                    try { Compile(type, most); }
                    catch (Exception) { } // some cannot be compiled on Linux
                }
            }
        }

        static void CompileFillers(int most)
        {
            var arguments = new Queue<Type>(new[] { typeof(int) });
            while (compiled < most)
            {
                Type argument = arguments.Dequeue();
                Compile(typeof(Filler<>).MakeGenericType(argument), most);
                arguments.Enqueue(typeof(Left<>).MakeGenericType(argument));
                arguments.Enqueue(typeof(Right<>).MakeGenericType(argument));
            }
        }

        static double RunnableMilliseconds() =>
            File.ReadAllText("/proc/thread-self/schedstat").Split(' ').Take(2).Sum(field => long.Parse(field)) / 1e6;

        static void KeepCompiling()
        {
            for (int turn = 1; ; turn++)
            {
                double runnable = RunnableMilliseconds();
                var clock = Stopwatch.StartNew();
                var method = new DynamicMethod("Fresh", null, null);
                method.GetILGenerator().Emit(OpCodes.Ret);
                ((Action)method.CreateDelegate(typeof(Action)))();
                double wait = clock.Elapsed.TotalMilliseconds;
                worstWait = Math.Max(worstWait, wait);
                worstBlocked = Math.Max(worstBlocked, wait - (RunnableMilliseconds() - runnable));
                if (turn % 10 == 0) GC.Collect(0); // so that its own garbage does not pass for growth
                Thread.Sleep(10);
            }
        }

        [MethodImpl(MethodImplOptions.NoInlining)]
        static void Serve(int id) { sink += id; }

        static string Obey(string[] words)
        {
            if (words[0] == "serve")
            {
                for (int i = int.Parse(words[1]); i > 0; i--) Serve(i);
                return "done";
            }
            string worst = $"{worstWait:F1} {worstBlocked:F1}";
            worstWait = worstBlocked = 0;
            return worst;
        }

        static void Main(string[] arguments)
        {
            CompileFramework(int.Parse(arguments[0]));
            CompileFillers(int.Parse(arguments[1]));
            Serve(0);
            GC.Collect();
            new Thread(KeepCompiling) { IsBackground = true }.Start();
            Console.WriteLine("ready");
            for (string order; (order = Console.ReadLine()) != null;) Console.WriteLine(Obey(order.Split(' ')));
        }
    }
}
