// F# as people write it: closures, task { } and async { }. Tests name its lines.
module Shop.Orders

open System
open System.Diagnostics
open System.Runtime.CompilerServices
open System.Threading.Tasks

[<MethodImpl(MethodImplOptions.NoInlining)>]
let spin (milliseconds: int) =
    let clock = Stopwatch.StartNew()
    while clock.ElapsedMilliseconds < int64 milliseconds do ()
    milliseconds

type Basket(prices: int list) =
    [<MethodImpl(MethodImplOptions.NoInlining)>]
    member _.Total(factor: int) =
        prices
        |> Seq.map (fun price -> spin (price * factor) + 1)
        |> Seq.sum

let never = TaskCompletionSource<int>()

let price (milliseconds: int) = task {
    do! Task.Delay 1
    let! extra = if milliseconds < 0 then never.Task else Task.FromResult 0
    return spin milliseconds + extra
}

let checkout (milliseconds: int) = task {
    let! total = price milliseconds
    return total + 1
}

let audit (milliseconds: int) = async {
    do! Async.Sleep 1
    return spin milliseconds + 1
}

let pair (item: 'T) (milliseconds: int) =
    Seq.init 2 (fun index -> item, spin milliseconds + index) |> Seq.toArray |> Array.length

[<EntryPoint>]
let main _ =
    Console.WriteLine "ready"
    let mutable line = Console.ReadLine()
    while not (isNull line) do
        let words = line.Split ' '
        let number = int words[1]
        match words[0] with
        | "closure" -> Basket([ 1; 1 ]).Total(number / 2) |> ignore
        | "generic" -> pair line (number / 2) |> ignore
        | "task" -> for _ in 1 .. number / 20 do (checkout 20).Wait()
        | "hang" -> for _ in 1 .. number do checkout -1 |> ignore
        | _ -> audit number |> Async.RunSynchronously |> ignore
        Console.WriteLine "done"
        line <- Console.ReadLine()
    0
