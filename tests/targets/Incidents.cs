// An MVC service with known faults, which calls itself. Each order is a line: a path, and for how many milliseconds
// to go on requesting it. With no time, the path is requested once and the answer is not waited for.
using System;
using System.Diagnostics;
using System.Linq;
using System.Net.Http;
using System.Text.RegularExpressions;
using System.Threading;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Builder;
using Microsoft.AspNetCore.Hosting;
using Microsoft.AspNetCore.Mvc;
using Microsoft.Extensions.DependencyInjection;
using Microsoft.Extensions.Hosting;
using Microsoft.Extensions.Logging;

namespace Bank
{
    public static class Ledger
    {
        static readonly object savings = new object(), checking = new object();
        static readonly Barrier bothHoldOne = new Barrier(2);

        public static void Deposit()
        {
            lock (savings)
            {
                bothHoldOne.SignalAndWait();
                lock (checking) { }
            }
        }

        public static void Withdraw()
        {
            lock (checking)
            {
                bothHoldOne.SignalAndWait();
                lock (savings) { }
            }
        }
    }

    [ApiController]
    public class AccountController : ControllerBase
    {
        static async Task<int> FetchRate()
        {
            await Task.Delay(20);
            return 3;
        }

        [HttpGet("deposit")] public string Deposit() { Ledger.Deposit(); return "done"; }
        [HttpGet("withdraw")] public string Withdraw() { Ledger.Withdraw(); return "done"; }
        [HttpGet("rate")] public string Rate() { return FetchRate().Result.ToString(); }

        [HttpGet("validate")]
        public string Validate()
        {
            var iban = new Regex(@"^(?<country>[A-Z]{2})(?<check>\d{2})(?:\s?(?<group>[A-Z0-9]{4})){3,7}\s?[A-Z0-9]{0,3}$");
            return iban.IsMatch("DE89 3704 0044 0532 0130 00") ? "valid" : "invalid";
        }
    }

    static class Incidents
    {
        static async Task Request(HttpClient client, string path, int milliseconds)
        {
            for (var clock = Stopwatch.StartNew(); clock.ElapsedMilliseconds < milliseconds;) await client.GetStringAsync(path);
        }

        static async Task Obey(string address)
        {
            var client = new HttpClient(new SocketsHttpHandler { UseProxy = false }) { BaseAddress = new Uri(address), Timeout = Timeout.InfiniteTimeSpan };
            Console.WriteLine("ready");
            for (string order; (order = Console.ReadLine()) != null;)
            {
                string[] words = order.Split(' ');
                if (words.Length == 1) _ = client.GetStringAsync(words[0]);
                else await Task.WhenAll(Enumerable.Range(0, 4).Select(_ => Request(client, words[0], int.Parse(words[1]))));
                Console.WriteLine("done");
            }
            Environment.Exit(0);
        }

        static void Main()
        {
            ThreadPool.SetMinThreads(16, 16);
            var builder = WebApplication.CreateBuilder();
            builder.Logging.ClearProviders();
            builder.WebHost.UseUrls("http://127.0.0.1:0");
            builder.Services.AddControllers();
            var app = builder.Build();
            app.MapControllers();
            app.Lifetime.ApplicationStarted.Register(() => Task.Run(() => Obey(app.Urls.First())));
            app.Run();
        }
    }
}
