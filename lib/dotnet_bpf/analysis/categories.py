"""Whose code a frame is, which gives it its colour."""

from __future__ import annotations

import re
from enum import Enum

from dotnet_bpf.model import Frame, FrameKind

# The framework, and the libraries that most services have: the guess where an application says nothing of itself.
_FRAMEWORK = r"""(?x) ( System | Microsoft | Internal | Interop | Mono | FSharp | mscorlib | netstandard
    | Amazon | AWSSDK | Autofac | AutoMapper | Azure | BouncyCastle | Castle | Confluent | Dapper | FluentValidation
    | Google | Grpc | log4net | MassTransit | MediatR | MessagePack | MongoDB | MySql | MySqlConnector | Newtonsoft
    | NLog | Npgsql | NuGet | OpenTelemetry | Polly | RabbitMQ | Serilog | StackExchange | Swashbuckle ) \b"""
_RUNTIME_FILE = r"(libcoreclr|libclr|libhost|libSystem\.|System\.[\w.]*Native|libmono|mono(-sgen)?\b|dotnet\b)"


class Category(Enum):
    """The values are hue and saturation."""

    APPLICATION = (28, 92)
    FRAMEWORK = (205, 62)
    RUNTIME = (268, 48)
    NATIVE = (135, 38)
    KERNEL = (352, 62)
    OTHER = (220, 6)


def is_library(name: str) -> bool:
    """Whether an assembly's or a method's name is that of the framework, or of a well-known library."""
    return bool(re.match(_FRAMEWORK, name))


def is_managed(frame: Frame) -> bool:
    return frame.kind is FrameKind.JIT or frame.kind is FrameKind.READY_TO_RUN


def category(frame: Frame) -> Category:
    if is_managed(frame):
        is_own = not is_library(frame.module or frame.name) if frame.own is None else frame.own
        return Category.APPLICATION if is_own else Category.FRAMEWORK
    if frame.kind is FrameKind.NATIVE:
        file = frame.module.rpartition("/")[2] or frame.name
        return Category.RUNTIME if re.match(_RUNTIME_FILE, file) else Category.NATIVE
    if frame.kind in (FrameKind.STUB, FrameKind.ACTIVITY):
        return Category.RUNTIME
    return Category.KERNEL if frame.kind is FrameKind.KERNEL else Category.OTHER
