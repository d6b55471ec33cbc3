// Code that comes and goes. Each order is a line: a word and a number.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Linq;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;

namespace Demo
{
    struct Point { public int X; }

    static class Emitter
    {
        static readonly List<Action<long>> kept = new List<Action<long>>();
        static Action<long> anchor; // keeps its code heap from being released
        static int serial;

        static void CountDown(ILGenerator il)
        {
            Label top = il.DefineLabel();
            il.MarkLabel(top);
            il.Emit(OpCodes.Ldarg_0);
            il.Emit(OpCodes.Ldc_I8, 1L);
            il.Emit(OpCodes.Sub);
            il.Emit(OpCodes.Dup);
            il.Emit(OpCodes.Starg_S, (byte)0);
            il.Emit(OpCodes.Brtrue, top);
            il.Emit(OpCodes.Ret);
        }

        [MethodImpl(MethodImplOptions.NoInlining)]
        static void Emit(int count)
        {
            for (int i = 0; i < count; i++)
            {
                var method = new DynamicMethod("Made" + serial++, null, new[] { typeof(long) });
                CountDown(method.GetILGenerator());
                var action = (Action<long>)method.CreateDelegate(typeof(Action<long>));
                action(1);
                kept.Add(action);
            }
        }

        // Each method runs for some tens of milliseconds, and is then freed, so that the next may take its place.
        [MethodImpl(MethodImplOptions.NoInlining)]
        static void Churn(int count)
        {
            while (count-- > 0)
            {
                Emit(1);
                for (var running = System.Diagnostics.Stopwatch.StartNew(); running.ElapsedMilliseconds < 25;) RunLast();
                Free();
            }
        }

        [MethodImpl(MethodImplOptions.NoInlining)]
        static void RunLast()
        {
            kept.Last()(30000000);
            GC.KeepAlive(kept);
        }

        static void Free()
        {
            kept.Clear();
            for (int i = 0; i < 4; i++) { GC.Collect(); GC.WaitForPendingFinalizers(); }
        }

        [MethodImpl(MethodImplOptions.NoInlining)]
        static void EmitAssembly()
        {
            var assembly = AssemblyBuilder.DefineDynamicAssembly(new AssemblyName("Plugin"), AssemblyBuilderAccess.RunAndCollect);
            TypeBuilder type = assembly.DefineDynamicModule("Plugin").DefineType("Plugin.Job", TypeAttributes.Public);
            CountDown(type.DefineMethod("Run", MethodAttributes.Public | MethodAttributes.Static, null, new[] { typeof(long) }).GetILGenerator());
            kept.Add((Action<long>)type.CreateTypeInfo().GetMethod("Run").CreateDelegate(typeof(Action<long>)));
            kept.Last()(1);
        }

        // The types take turns to gain a method, so the metadata does not hold the methods type by type.
        static void EmitProxies(int count)
        {
            var assembly = AssemblyBuilder.DefineDynamicAssembly(new AssemblyName("Proxies"), AssemblyBuilderAccess.Run);
            TypeBuilder outer = assembly.DefineDynamicModule("Proxies").DefineType("Proxies.Outer", TypeAttributes.Public);
            TypeBuilder[] types = { outer, outer.DefineNestedType("Inner", TypeAttributes.NestedPublic) };
            for (int i = 0; i < count; i++)
            {
                Type[] parameters = { typeof(long), typeof(List<string>), types[1] };
                string name = "Intercept" + i + new string('_', i % 100);
                MethodBuilder method = types[i % 2].DefineMethod(name, MethodAttributes.Public | MethodAttributes.Static, null, parameters);
                ILGenerator il = method.GetILGenerator();
                il.Emit(OpCodes.Ldftn, method); // which gives the method its row at once
                il.Emit(OpCodes.Pop);
                CountDown(il);
            }
            foreach (TypeInfo type in types.Select(type => type.CreateTypeInfo()).ToList())
                foreach (MethodInfo method in type.DeclaredMethods) RuntimeHelpers.PrepareMethod(method.MethodHandle);
        }

        // Instantiations that belong to this assembly and are defined in another, long enough to change tier.
        static void UseGenerics(int milliseconds)
        {
            for (var clock = Stopwatch.StartNew(); clock.ElapsedMilliseconds < milliseconds;)
            {
                new Dictionary<Point, string[]>()[new Point { X = 1 }] = null;
                Enumerable.Range(0, 5).Select(i => new KeyValuePair<Point, string>()).ToList();
            }
        }

        static string TypeHandles()
        {
            Type[] types = { typeof(string), typeof(Point[]), typeof(int[,]), typeof(byte*[]), typeof(Dictionary<Point, List<string>>.KeyCollection) };
            return string.Join(" ", types.Select(type => type.TypeHandle.Value + "=" + type));
        }

        static string Obey(string order)
        {
            string[] words = order.Split(' ');
            int number = words.Length > 1 ? int.Parse(words[1]) : 0;
            switch (words[0])
            {
                case "keep": Emit(number); break;
                case "anchor": Emit(1); anchor = kept.Last(); break;
                case "free": Free(); break;
                case "churn": Churn(number); break;
                case "assembly": EmitAssembly(); break;
                case "proxies": EmitProxies(number); break;
                case "generics": UseGenerics(number); break;
                case "types": return TypeHandles();
                case "exit": Environment.Exit(number); break;
            }
            return "done";
        }

        static void Main()
        {
            Console.WriteLine("ready");
            for (string order; (order = Console.ReadLine()) != null;) Console.WriteLine(Obey(order));
        }
    }
}
