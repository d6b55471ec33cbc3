// Makes Mono write each line of its --jitmap at once. Mono itself holds the newest lines back until it exits.
//
//     mcs Flusher.cs && mono --jitmap --agent=Flusher.exe app.exe
//
// It runs once, before the program, and changes only the map's own stream. A thread that called fflush(NULL)
// could hang the program, by waiting for a stream that is being read while it holds the lock on all of them.
using System;
using System.Runtime.InteropServices;
using System.Text;

static class Flusher
{
    const string Libc = "libc.so.6";

    [DllImport(Libc)] static extern IntPtr _IO_iter_begin();
    [DllImport(Libc)] static extern IntPtr _IO_iter_next(IntPtr stream);
    [DllImport(Libc)] static extern int fileno(IntPtr stream);
    [DllImport(Libc)] static extern int fflush(IntPtr stream);
    [DllImport(Libc)] static extern void setlinebuf(IntPtr stream);
    [DllImport(Libc)] static extern int getpid();
    [DllImport(Libc)] static extern IntPtr readlink(string path, byte[] target, IntPtr size);

    static bool IsMap(IntPtr stream)
    {
        byte[] link = new byte[4096];
        int length = (int)readlink("/proc/self/fd/" + fileno(stream), link, (IntPtr)link.Length);
        string path = Encoding.UTF8.GetString(link, 0, Math.Max(length, 0));
        return path.EndsWith("/perf-" + getpid() + ".map", StringComparison.Ordinal);
    }

    static void Main()
    {
        try
        {
            for (IntPtr stream = _IO_iter_begin(); stream != IntPtr.Zero; stream = _IO_iter_next(stream))
            {
                if (!IsMap(stream)) continue;
                setlinebuf(stream);
                fflush(stream);
            }
        }
        catch (TypeLoadException) // the C library is not glibc, which must not stop the program
        {
        }
    }
}
