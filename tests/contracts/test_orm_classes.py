from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from subprocess import run
from sys import executable

import pytest

from intentrouter import ErrorCode, Intent, agent, wire

pytestmark = pytest.mark.whole_project
sqlalchemy = pytest.importorskip("sqlalchemy")
orm = pytest.importorskip("sqlalchemy.orm")


class Base(orm.DeclarativeBase): ...


class Customer(Base):
    __tablename__ = "customers"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    name: orm.Mapped[str]


class Supplier(orm.MappedAsDataclass, Base):
    __tablename__ = "suppliers"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True, init=False)
    name: orm.Mapped[str]


class Carrier(orm.MappedAsDataclass, Base):
    __tablename__ = "carriers"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True, init=False)
    name: orm.Mapped[str]


@dataclass
class Delivery:
    supplier: Supplier
    customer: Customer
    boxes: int


@pytest.fixture
def echo(make_router):
    """Sends a value to an agent that gives it back. With a timeout, payloads are copied."""

    def send(type_, value):
        contract = Intent[type_, type_]("echo")
        router = make_router(agent(contract, name="echo", timeout=60)(lambda env: env.payload))
        return router.send(contract, value)

    return send


@pytest.mark.parametrize("cls", [Customer, Supplier])
def test_a_row_is_passed_as_it_is_and_nothing_else_is_taken_for_one(echo, cls):
    row = cls(name="Ada")
    assert echo(cls, row).payload is row
    assert echo(list[cls], [row]).payload[0] is row
    assert echo(cls | None, row).payload is row
    for other in ({"id": 1, "name": "Ada"}, Carrier(name="Ada"), None):
        assert echo(cls, other).error.code == ErrorCode.VALIDATION_ERROR


def test_rows_with_the_same_columns_may_be_in_one_union(echo):
    row = Carrier(name="Ada")
    assert echo(Supplier | Carrier | Customer, row).payload is row
    assert echo(Supplier | Carrier, {"name": "Ada"}).error.code == ErrorCode.VALIDATION_ERROR


def test_a_record_may_hold_rows_whose_columns_are_never_read(echo):
    engine = sqlalchemy.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    supplier, customer = Supplier(name="Ada"), Customer(name="Bo")
    with orm.Session(engine) as session:
        session.add_all([supplier, customer])
        session.commit()  # from here on, reading a column raises
    engine.dispose()

    assert echo(Delivery, Delivery(supplier, customer, 2)).unwrap().supplier is supplier
    parts = {"supplier": supplier, "customer": customer, "boxes": 2}
    assert echo(Delivery, parts).unwrap().customer is customer
    assert "boxes" in echo(Delivery, Delivery(supplier, customer, "2")).error.message
    assert "supplier" in echo(Delivery, Delivery(customer, customer, 2)).error.message


def test_a_dataclass_that_its_fields_cannot_build_is_checked_as_a_row_is(echo):
    @dataclass
    class Shape(ABC):
        name: str

        @abstractmethod
        def area(self): ...

    class Dot(Shape):
        def area(self):
            return 0

    assert echo(Shape, Dot("a")).payload == Dot("a")
    assert echo(Shape, {"name": "a"}).error.code == ErrorCode.VALIDATION_ERROR


def test_an_agent_of_rows_can_be_described_and_checked(make_router):
    contract = Intent[Delivery, Supplier]("deliver")
    served = agent(contract, name="deliver", when={"boxes": 2})(lambda env: None)
    assert make_router(served).check() == []
    assert wire.load_definition(wire.dump_definition(served.definition)).name == "deliver"


def test_djangos_models_and_its_lazy_user_are_checked_by_their_class():
    pytest.importorskip("django")  # a process can set it up only once
    program = Path(__file__).with_name("django_rows.py")
    done = run([executable, program], capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["True", "True", "VALIDATION_ERROR"], done.stderr
