// A service that calls databases and other services in many ways, and keeps its own account of each call.
// The same program is the service that it calls, and a worker with no Kestrel.
using System;
using System.Collections.Concurrent;
using System.Collections.Generic;
using System.Data.Common;
using System.Diagnostics;
using System.IO;
using System.Linq;
using System.Net;
using System.Net.Http;
using System.Net.Sockets;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Security.Cryptography.X509Certificates;
using System.Text.Json;
using System.Threading;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Builder;
using Microsoft.AspNetCore.Hosting;
using Microsoft.AspNetCore.Http;
using Microsoft.Extensions.Logging;

namespace Calling;

record Record(string Path, string Text, string Method, int Line, long Ns);

// It goes on the line of the call that it times.
readonly struct Timed(string path, string text, [CallerMemberName] string method = "", [CallerLineNumber] int line = 0) : IDisposable
{
    public static readonly ConcurrentQueue<Record> Records = new();
    readonly long start = Stopwatch.GetTimestamp();

    public void Dispose() => Records.Enqueue(new(path, text, method, line, Stopwatch.GetTimestamp() - start));
}

class Sql(string server, string path, int n)
{
    static readonly ConcurrentBag<DbConnection> Leaked = new();
    static readonly string Limit = Environment.GetEnvironmentVariable("POOL") ?? "16";

    string Sleep(double seconds) => $"select {(server.StartsWith("pg") ? "pg_sleep" : "sleep")}({seconds})";

    DbConnection New() => server switch
    {
        "pg" => Postgres("Disable"), "pgtls" => Postgres("Require"), "my" => MySql("None"), "mytls" => MySql("Required"),
        _ => (DbConnection)Activator.CreateInstance(
            Assembly.Load("Microsoft.Data.SqlClient").GetType("Microsoft.Data.SqlClient.SqlConnection"), $"{Program.Variable("SQL_SERVER")};Max Pool Size={Limit}"),
    };

    [MethodImpl(MethodImplOptions.NoInlining)]
    static DbConnection Postgres(string tls)
    {
        var settings = Program.Variable("POSTGRESQL");
        if (Environment.Version.Major < 10) settings = settings[..settings.IndexOf(";GSS")];
        return new Npgsql.NpgsqlConnection($"{settings};SSL Mode={tls};Maximum Pool Size={Limit}");
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static DbConnection MySql(string tls) => new MySqlConnector.MySqlConnection($"{Program.Variable("MYSQL")};SslMode={tls};MaximumPoolSize={Limit}");

    async Task<DbConnection> Open()
    {
        var connection = New();
        await connection.OpenAsync();
        return connection;
    }

    static DbCommand Command(DbConnection connection, string text, DbTransaction transaction = null)
    {
        var command = connection is Npgsql.NpgsqlConnection ? new Npgsql.NpgsqlCommand() : connection.CreateCommand();
        (command.Connection, command.CommandText, command.Transaction) = (connection, text, transaction);
        return command;
    }

    public async Task One(string name = "one")
    {
        await using var connection = await Open();
        using var command = Command(connection, $"select {n} as {name}");
        using (new Timed(path, command.CommandText)) await command.ExecuteScalarAsync();
    }

    public async Task Prepared()
    {
        await using var connection = await Open();
        using var command = Command(connection, "select @value as prepared");
        var parameter = command.CreateParameter();
        (parameter.ParameterName, parameter.Value) = ("value", "secret-parameter");
        command.Parameters.Add(parameter);
        await command.PrepareAsync();
        for (int i = 0; i <= n % 3; i++)
            using (new Timed(path, command.CommandText)) await command.ExecuteScalarAsync();
    }

    public async Task Batch()
    {
        await using var connection = await Open();
        using var batch = connection.CreateBatch();
        foreach (var text in new[] { $"select {n} as head", $"select {n} as tail" })
        {
            var command = batch.CreateBatchCommand();
            command.CommandText = text;
            batch.BatchCommands.Add(command);
        }
        using (new Timed(path, $"select {n} as head; select {n} as tail")) await batch.ExecuteNonQueryAsync();
    }

    public async Task Transaction()
    {
        await using var connection = await Open();
        await using var transaction = await connection.BeginTransactionAsync();
        using var command = Command(connection, $"select {n} as inside", transaction);
        using (new Timed(path, command.CommandText)) await command.ExecuteScalarAsync();
        using (new Timed(path, "commit")) await transaction.CommitAsync();
    }

    public async Task Failing()
    {
        await using var connection = await Open();
        using var command = Command(connection, $"select {n} from nowhere");
        try { using (new Timed(path, command.CommandText)) await command.ExecuteScalarAsync(); } catch (DbException) { }
    }

    public async Task Cancelled()
    {
        await using var connection = await Open();
        using var command = Command(connection, $"{Sleep(0.5)}, {n}");
        using var timeout = new CancellationTokenSource(20);
        try { using (new Timed(path, command.CommandText)) await command.ExecuteScalarAsync(timeout.Token); } catch (OperationCanceledException) { }
    }

    public Task Together() => Task.WhenAll(One("a"), One("b"), One("c"));

    public async Task Later()
    {
        var pending = One("later");
        await One("sooner");
        await pending;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public Task Blocking()
    {
        using var connection = New();
        connection.Open();
        using var command = Command(connection, $"select {n} as blocking");
        using (new Timed(path, command.CommandText)) command.ExecuteScalar();
        return Task.CompletedTask;
    }

    public async Task Loop()
    {
        await using var connection = await Open();
        for (int i = 0; i < n; i++) await Item(connection, i);
    }

    async Task Item(DbConnection connection, int i)
    {
        using var command = Command(connection, $"select {i} as item");
        using (new Timed(path, command.CommandText)) await command.ExecuteScalarAsync();
    }

    public async Task Slow()
    {
        await using var connection = await Open();
        using var command = Command(connection, Sleep(n / 1000.0));
        using (new Timed(path, command.CommandText)) await command.ExecuteScalarAsync();
    }

    public async Task Leak()
    {
        var connection = await Open();
        Leaked.Add(connection);
        await Command(connection, "select 'kept' as leaked").ExecuteScalarAsync();
    }

    public async Task Holder()
    {
        var connection = await Open();
        Leaked.Add(connection);
        await Command(connection, "create table if not exists stock (id int primary key, amount int)").ExecuteNonQueryAsync();
        await Command(connection, $"insert into stock values ({n}, 0)").ExecuteNonQueryAsync();
        await Command(connection, "update stock set amount = 5", await connection.BeginTransactionAsync()).ExecuteNonQueryAsync();
    }

    public async Task Locked()
    {
        await using var connection = await Open();
        await using var transaction = await connection.BeginTransactionAsync();
        using var command = Command(connection, "update stock set amount = amount - 1", transaction);
        await command.ExecuteNonQueryAsync();
    }

    public async Task Secret()
    {
        await using var connection = await Open();
        using var command = Command(connection, "select 'secret-literal' as name /* secret-comment */, 4111111111111111 as card");
        await command.ExecuteScalarAsync();
        var held = await Open();
        Leaked.Add(held);
        await Command(held, "select 'secret-held'").ExecuteScalarAsync();
    }
}

class Http(string server, string path, int n)
{
    static readonly Dictionary<string, HttpClient> Clients = new[] { "plain", "tls", "h2" }.ToDictionary(it => it, New);
    static readonly List<HttpClient> Leaked = new();
    readonly HttpClient client = Clients[server];

    static HttpClient New(string server)
    {
        var handler = new SocketsHttpHandler { UseProxy = false, SslOptions = { RemoteCertificateValidationCallback = delegate { return true; } } };
        if (Environment.GetEnvironmentVariable("POOL") is { } limit) handler.MaxConnectionsPerServer = int.Parse(limit);
        return new(handler) { DefaultRequestVersion = server == "h2" ? HttpVersion.Version20 : HttpVersion.Version11 };
    }

    string Url(string rest) => $"{Program.Variable(server.ToUpper())}/{rest}/{n}";

    public async Task One(string name = "one")
    {
        using (new Timed(path, $"GET {Url(name)}")) (await client.GetAsync(Url(name))).Dispose();
    }

    public async Task Text()
    {
        using (new Timed(path, $"GET {Url("text")}")) await client.GetStringAsync(Url("text"));
    }

    public async Task Post()
    {
        using (new Timed(path, $"POST {Url("post")}")) (await client.PostAsync(Url("post"), new ByteArrayContent(new byte[20000]))).Dispose();
    }

    public async Task Body()
    {
        using (new Timed(path, $"GET {Url("body")}")) await client.GetByteArrayAsync(Url("body"));
    }

    public async Task Slow()
    {
        using (new Timed(path, $"GET {Url("slow")}")) await client.GetStringAsync(Url("slow"));
    }

    public async Task Failing()
    {
        try { using (new Timed(path, $"GET {Url("failing")}")) await client.GetStringAsync(Url("failing")); } catch (HttpRequestException) { }
    }

    public async Task Cancelled()
    {
        using var timeout = new CancellationTokenSource(30);
        try { using (new Timed(path, $"GET {Url("never")}")) await client.GetAsync(Url("never"), timeout.Token); } catch (OperationCanceledException) { }
    }

    public async Task Refused()
    {
        try { await client.GetAsync($"{Program.Variable("CLOSED")}/refused/{n}"); } catch (HttpRequestException) { }
    }

    public Task Together() => Task.WhenAll(One("a"), One("b"), One("c"));

    public async Task Later()
    {
        var pending = One("later");
        await One("sooner");
        await pending;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public Task Blocking()
    {
        if (server == "h2") return One().ContinueWith(_ => { }); // it has no blocking call
        using (new Timed(path, $"GET {Url("blocking")}")) client.Send(new(HttpMethod.Get, Url("blocking"))).Dispose();
        return Task.CompletedTask;
    }

    public async Task Loop()
    {
        for (int i = 0; i < n; i++) await One("item");
    }

    public async Task NewClient()
    {
        var own = New(server);
        await own.GetStringAsync(Url("text"));
        if (n % 2 == 0) own.Dispose(); else lock (Leaked) Leaked.Add(own);
    }

    public async Task Secret() =>
        await client.GetStringAsync(Url("users/ann@secret-mail.example/7f3secret9c1").Replace("://", "://ann:secret-password@") + "?key=secret-query");

    public async Task Raw()
    {
        using var socket = new Socket(SocketType.Stream, ProtocolType.Tcp);
        await socket.ConnectAsync(IPEndPoint.Parse(Program.Variable("ECHO")));
        for (int i = 0; i < 2; i++)
        {
            await socket.SendAsync(new byte[] { (byte)n });
            await socket.ReceiveAsync(new byte[1]);
        }
    }
}

static class Program
{
    public static string Variable(string name) => Environment.GetEnvironmentVariable(name);

    static Dictionary<string, Func<Sql, Task>> SqlWays => new()
    {
        ["one"] = it => it.One(), ["prepared"] = it => it.Prepared(), ["batch"] = it => it.Batch(), ["transaction"] = it => it.Transaction(),
        ["failing"] = it => it.Failing(), ["cancelled"] = it => it.Cancelled(), ["together"] = it => it.Together(), ["later"] = it => it.Later(),
        ["blocking"] = it => it.Blocking(), ["loop"] = it => it.Loop(), ["slow"] = it => it.Slow(), ["leak"] = it => it.Leak(),
        ["holder"] = it => it.Holder(), ["locked"] = it => it.Locked(), ["secret"] = it => it.Secret(),
    };

    static Dictionary<string, Func<Http, Task>> HttpWays => new()
    {
        ["one"] = it => it.One(), ["text"] = it => it.Text(), ["post"] = it => it.Post(), ["body"] = it => it.Body(), ["slow"] = it => it.Slow(),
        ["failing"] = it => it.Failing(), ["cancelled"] = it => it.Cancelled(), ["refused"] = it => it.Refused(), ["together"] = it => it.Together(),
        ["later"] = it => it.Later(), ["blocking"] = it => it.Blocking(), ["loop"] = it => it.Loop(), ["newclient"] = it => it.NewClient(),
        ["secret"] = it => it.Secret(), ["raw"] = it => it.Raw(),
    };

    static void Main(string[] arguments)
    {
        ThreadPool.SetMinThreads(8, 8);
        string address = arguments[0] switch { "service" => Serve(), "downstream" => ServeDownstream(arguments[1], arguments[2]), _ => "none" };
        Console.WriteLine("ready");
        while (Console.ReadLine()?.Split(' ') is { } order)
            Console.WriteLine(order[0] switch { "records" => TakeRecords(), "work" => Work(order), "collect" => Collect(), _ => address });
    }

    static string TakeRecords()
    {
        var records = JsonSerializer.Serialize(Timed.Records);
        Timed.Records.Clear();
        return records;
    }

    // Such as `work sql pg loop 100`.
    static string Work(string[] order)
    {
        var (server, way, n) = (order[2], order[3], int.Parse(order[4]));
        (order[1] == "sql" ? SqlWays[way](new(server, "", n)) : HttpWays[way](new(server, "", n))).GetAwaiter().GetResult();
        return "done";
    }

    // The objects move while the calls are under way.
    static string Collect()
    {
        new Thread(() => { for (; ; Thread.Sleep(100)) GC.Collect(2, GCCollectionMode.Forced, true, true); }) { IsBackground = true }.Start();
        return "done";
    }

    static WebApplicationBuilder Builder()
    {
        var builder = WebApplication.CreateSlimBuilder(new WebApplicationOptions { ContentRootPath = AppContext.BaseDirectory });
        builder.Logging.ClearProviders();
        if (Variable("NO_LOGGER") == null) builder.Logging.AddConsole(options => options.LogToStandardErrorThreshold = LogLevel.Trace).SetMinimumLevel(LogLevel.Critical);
        return builder;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static string Serve()
    {
        var builder = Builder();
        builder.WebHost.UseUrls("http://127.0.0.1:0");
        var app = builder.Build();
        foreach (var (way, call) in SqlWays)
            foreach (var server in new[] { "pg", "pgtls", "my", "mytls", "ms" })
                app.MapGet($"/sql/{server}/{way}/{{n}}", context => call(new(server, context.Request.Path, Number(context))));
        foreach (var (way, call) in HttpWays)
            foreach (var server in new[] { "plain", "tls", "h2" })
                app.MapGet($"/http/{server}/{way}/{{n}}", context => call(new(server, context.Request.Path, Number(context))));
        app.StartAsync().Wait();
        return app.Urls.Single();
    }

    static int Number(HttpContext context) => int.Parse(context.Request.Path.Value.Split('/')[^1]);

    [MethodImpl(MethodImplOptions.NoInlining)]
    static string ServeDownstream(string certificate, string key)
    {
        var builder = Builder();
        builder.WebHost.UseKestrelHttpsConfiguration().ConfigureKestrel(kestrel =>
        {
            kestrel.Listen(IPAddress.Loopback, 0);
            for (int i = 0; i < 2; i++)
                kestrel.Listen(IPAddress.Loopback, 0, port => port.UseHttps(X509Certificate2.CreateFromPemFile(certificate, key)));
        });
        var app = builder.Build();
        app.Run(Answer);
        app.StartAsync().Wait();
        var (urls, closed) = (app.Urls.ToArray(), new Socket(SocketType.Stream, ProtocolType.Tcp));
        closed.Bind(new IPEndPoint(IPAddress.Loopback, 0)); // it is ours, and refuses every connection
        var addresses = new { PLAIN = urls[0], TLS = urls[1], H2 = urls[2], ECHO = Echo(), CLOSED = $"http://127.0.0.1:{((IPEndPoint)closed.LocalEndPoint).Port}" };
        kept = closed;
        return JsonSerializer.Serialize(addresses);
    }

    static object kept;

    static async Task Answer(HttpContext context)
    {
        await context.Request.Body.CopyToAsync(Stream.Null);
        switch (context.Request.Path.Value.Split('/')[1])
        {
            case "failing": context.Response.StatusCode = 503; break;
            case "slow": await Task.Delay(Number(context)); break;
            case "never": await Task.Delay(-1, context.RequestAborted).ContinueWith(_ => { }); break;
            case "body":
                await context.Response.WriteAsync("first");
                await context.Response.Body.FlushAsync();
                await Task.Delay(Number(context));
                break;
        }
        await context.Response.WriteAsync("answer");
    }

    // It answers each byte after that many milliseconds.
    static string Echo()
    {
        var listener = new TcpListener(IPAddress.Loopback, 0);
        listener.Start();
        Task.Run(async () =>
        {
            for (var one = new byte[1]; ; )
            {
                using var client = await listener.AcceptSocketAsync();
                while (await client.ReceiveAsync(one) == 1)
                {
                    await Task.Delay(one[0]);
                    await client.SendAsync(one);
                }
            }
        });
        return listener.LocalEndpoint.ToString();
    }
}
