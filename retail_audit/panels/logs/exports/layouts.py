"""How each tool lays out its export. To read another tool, add it to `TOOLS`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class ToolLayout:
    """What the usual column names do not tell about one tool's export.

    Attributes:
        name: As in "Read it as ...".
        marks: The columns by which it is known. It has all of them.
        columns: The tool's name for each column that the usual names would miss or mistake. With several names
            between bars, each row takes the first that is not blank.
        charges: A pattern for further columns of fees, which are added up.
        unused: A pattern for columns that would be mistaken or doubted, and change nothing.
        timezone, date_order: How it writes times, unless the user says otherwise.
        fee_sign: 1 if it writes a cost as positive, and -1 if as negative. None goes by most of the fees.
        long_only: It names any short as such, so another sale of more than was bought shows that rows are missing.
        lists_open_trips: It shows the round trips that are still open.
        doubt: What the layout always leaves out that could change the account.
    """

    name: str = ""
    marks: tuple[str, ...] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    charges: str = ""
    unused: str = ""
    timezone: str | None = None
    date_order: Literal["mdy"] | None = None
    fee_sign: Literal[1, -1] | None = None
    long_only: bool = False
    lists_open_trips: bool = False
    doubt: str = ""


TOOLS = (
    ToolLayout(
        name="freqtrade's trades",
        marks=("pair", "open_rate", "close_rate", "open_date"),
        columns={
            "quantity": "amount",
            "entry_fee_rate": "fee_open",
            "exit_fee_rate": "fee_close",
            "funding": "funding_fees",
            "profit": "profit_abs|close_profit_abs",
            "opening_value": "starting_balance",
            "orders": "orders",
            "memo": "enter_tag",
        },
        unused=r"fee_\w+_(cost|currency)|contract_size|funding_fee_running|\w+_currency",
        timezone="UTC",
        fee_sign=1,
    ),
    ToolLayout(name="backtesting.py's trades", marks=("EntryBar", "ExitBar", "Size"), fee_sign=1),
    ToolLayout(
        name="vectorbt's trades",
        marks=("Column", "Exit Trade Id", "Avg Exit Price"),
        columns={"symbol": "Column"},
        fee_sign=1,
        lists_open_trips=True,
    ),
    ToolLayout(
        name="vectorbt's positions",
        marks=("Column", "Avg Entry Price", "Avg Exit Price"),
        columns={"symbol": "Column"},
        fee_sign=1,
        lists_open_trips=True,
        doubt="vectorbt's positions give only average prices, and hide any part that was sold early. Give its orders.",
    ),
    ToolLayout(
        name="vectorbt's orders", marks=("Column", "Order Id", "Side"), columns={"symbol": "Column"}, fee_sign=1
    ),
    ToolLayout(
        name="Lean's order events",
        marks=("symbolValue", "fillQuantity"),
        columns={
            "symbol": "symbolValue",
            "fee": "orderFeeAmount",
            "fee_currency": "orderFeeCurrency",
            "currency": "fillPriceCurrency",
        },
        unused="orderId",
        fee_sign=1,
    ),
    ToolLayout(name="Lean's orders", marks=("Type", "Status", "Value", "Tag"), columns={"amount": "Value"}),
    ToolLayout(name="Lean's trades", marks=("Symbols", "IsWin"), columns={"symbol": "Symbols"}, fee_sign=1),
    ToolLayout(
        name="Alpha Arena's trades",
        marks=("model_id", "entry_commission_dollars", "realized_net_pnl"),
        columns={"entry_fee": "entry_commission_dollars", "exit_fee": "exit_commission_dollars"},
        unused="total_commission_dollars",
        fee_sign=1,
    ),
    ToolLayout(
        name="Alpaca's orders",
        marks=("filled_at", "filled_qty", "filled_avg_price"),
        columns={"timestamp": "filled_at|canceled_at|expired_at|updated_at"},
        unused="notional",
    ),
    ToolLayout(
        name="Alpaca's activities",
        marks=("transaction_time", "cum_qty", "leaves_qty"),
        columns={"timestamp": "transaction_time|date", "action": "side|activity_type"},
        unused=r"cum_qty|(order_)?status|type",
    ),
    ToolLayout(
        name="Binance's orders",
        marks=("OrderNo", "Pair", "Order Amount"),
        columns={"action": "Side|Type", "quantity": "Order Amount", "amount": "Trading total|Total"},
        timezone="UTC",
        long_only=True,
    ),
    ToolLayout(
        name="Binance's spot trades",
        marks=("Pair", "Side", "Executed", "Amount"),
        columns={"quantity": "Executed"},
        timezone="UTC",
        fee_sign=1,
        long_only=True,
    ),
    ToolLayout(
        name="Binance's spot trades",
        marks=("Market", "Type", "Amount", "Fee Coin"),
        columns={"symbol": "Market", "action": "Type", "quantity": "Amount", "amount": "Total"},
        timezone="UTC",
        fee_sign=1,
        long_only=True,
    ),
    ToolLayout(
        name="Binance's futures trades",
        marks=("Symbol", "Side", "Amount", "Realized Profit"),
        columns={"profit": "Realized Profit"},
    ),
    ToolLayout(
        name="an Interactive Brokers statement",
        marks=("DataDiscriminator", "T. Price"),
        columns={"price": "T. Price", "total_fee": "Comm/Fee", "opening_value": "Starting Value"},
        unused=r"Comm in \w+",
        fee_sign=-1,
    ),
    ToolLayout(
        name="an Interactive Brokers Flex query",
        marks=("TradePrice", "IBCommission"),
        columns={
            "commission": "IBCommission",
            "tax": "Taxes",
            "fee_currency": "IBCommissionCurrency",
            "currency": "CurrencyPrimary",
            "data_discriminator": "LevelOfDetail",
        },
        unused="Strike|Expiry",
        fee_sign=-1,
    ),
    ToolLayout(name="Robinhood's activity", marks=("Activity Date", "Trans Code"), date_order="mdy", long_only=True),
    ToolLayout(
        name="Robinhood's orders",
        marks=("last_transaction_at", "cumulative_quantity"),
        columns={"timestamp": "last_transaction_at"},
        unused="position|instrument|account|cancel",  # These hold web addresses.
        long_only=True,
    ),
    ToolLayout(name="Schwab's transactions", marks=("Action", "Fees & Comm"), date_order="mdy", long_only=True),
    ToolLayout(
        name="Trading 212's history",
        marks=("Action", "No. of shares"),
        columns={
            "amount": "Total",
            "price": "Price / share",
            "currency": "Currency (Price / share)",
            "exchange_rate": "Exchange rate",
        },
        charges=r"(Stamp duty reserve tax|Currency conversion fee|French transaction tax|Finra fee)( \(\w+\))?",
        unused=r"Currency \(.*\)|(Withholding tax|Deposit fee).*",
        timezone="UTC",
        fee_sign=1,
        long_only=True,
    ),
)


@dataclass(kw_only=True)
class Findings:
    """What has been learned of a log apart from its rows. Each step of the reading may add to it."""

    tool: ToolLayout = field(default_factory=ToolLayout)
    doubts: list[str] = field(default_factory=list)
    opening_value: float | None = None
    lists_open_trips: bool = False
    has_income: bool = False
