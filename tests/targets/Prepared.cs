// Makes the runtime prepare the methods of whole assemblies, so that its rundown and jitdump list them.
using System;
using System.Collections.Generic;
using System.Linq;
using System.Reflection;
using System.Runtime.CompilerServices;

namespace Demo
{
    unsafe class Shapes<T> : IEnumerable<KeyValuePair<T, int>>
    {
        public struct Inner<U> { public static void Both(T t, U u, List<U>.Enumerator nested) { } }
        public virtual void Modified(in Guid id, out long[,] grid) { grid = null; }
        public static int* Pointers(byte** bytes, IntPtr handle, UIntPtr size, char letter) => null;
        public static U Generic<U>(U[] items, Func<T, U> map, int? limit, (int, string) pair) => default(U);
        IEnumerator<KeyValuePair<T, int>> IEnumerable<KeyValuePair<T, int>>.GetEnumerator() { yield break; }
        System.Collections.IEnumerator System.Collections.IEnumerable.GetEnumerator() => null;
    }

    static class Prepared
    {
        const BindingFlags Declared = BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.Static
            | BindingFlags.Instance | BindingFlags.DeclaredOnly;

        static void Prepare(Type type)
        {
            foreach (MethodInfo method in type.GetMethods(Declared))
            {
                bool hasIL = !method.IsAbstract && method.GetMethodBody() != null;
                if (!hasIL || method.ContainsGenericParameters) continue;
                var arguments = type.GetGenericArguments().Select(argument => argument.TypeHandle).ToArray();
                try { RuntimeHelpers.PrepareMethod(method.MethodHandle, arguments); } catch (Exception) { }
            }
        }

        static void UseShapes<T>()
        {
            Prepare(typeof(Shapes<T>));
            Shapes<T>.Inner<KeyValuePair<byte, string>>.Both(default(T), default, default);
            Shapes<T>.Generic<int>(null, null, null, default);
            foreach (var pair in new Shapes<T>()) { }
        }

        // Each order names a type, and all of its assembly's types in that namespace are prepared.
        static void Main()
        {
            UseShapes<string>();
            UseShapes<double>();
            Console.WriteLine("ready");
            for (string order; (order = Console.ReadLine()) != null;)
            {
                Type example = Type.GetType(order);
                foreach (Type type in example.Assembly.GetTypes())
                    if (type.Namespace == example.Namespace && !type.IsSubclassOf(typeof(Delegate))) Prepare(type);
                Console.WriteLine("done");
            }
        }
    }
}
