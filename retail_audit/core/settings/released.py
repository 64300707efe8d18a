"""The fields that each settings record had in release 1, which its identity hashes cover. Never add to these."""

RELEASED_FIELDS = {
    "RunSettings": "horizon stock_days seed memory state repeat placebo after",
    "ScoreSettings": "interval seed full cost_bps effect_bps",
    "ModelSettings": "name input reply price_list chart_minutes summary consistency template max_tokens temperature "
    "revision dtype options latent",
    "BackendSettings": "batch_size base_url timeout retries device tensor_parallel context engine_options input_price "
    "output_price max_cost allow_failures",
    "TableSettings": "columns date_order decimal separator encoding",
    "BarSettings": "calendar stamps timezone min_coverage",
    "LogSettings": "kind stamps timezone until",
    "BacktestSettings": "symbols selector top start end window step history conventions cash fee_per_share min_fee "
    "max_fee slippage_bps haircut risk_free shorts fractions blind index keep_jumps seed",
    "Conventions": "calendar_bars warm_up_inside drop_unaffordable package_rules package_ratios",
    "MarketSettings": "markets seed rounds practice_rounds cash shares interest dividends redemption opening_price "
    "band max_orders round_down horizons forecast_caps forecast_tolerance forecast_reward reply note_length "
    "max_tokens temperature revision dtype options",
    "EncoderSettings": "until stocks epochs batch_size seed",
    "ChannelSettings": "until tokens words free_vectors train_encoder horizon updates batch_size learning_rate seed",
}
